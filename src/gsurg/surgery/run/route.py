"""Puts the conversions between levels into a chain of passes, where it needs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.levels import OUTPUT_LEVELS, Level
from gsurg.surgery.run.protocol import Call

CONVERSIONS: dict[str, Level] = {"to-onnx": "onnx", "to-edge": "edge", "to-pte": "pte"}
"""Each with the level that it leads to."""
_WAYS: dict[tuple[Level, Level], tuple[str, ...]] = {
    ("aten", "onnx"): ("to-onnx",),
    ("aten", "edge"): ("to-edge",),
    ("aten", "pte"): ("to-edge", "to-pte"),
    ("edge", "pte"): ("to-pte",),
}
_NAMES: dict[Level, str] = {
    "onnx": "an ONNX model",
    "aten": "an ATen program",
    "edge": "an edge program",
    "pte": "a lowered .pte",
}


@dataclass(frozen=True)
class Fit:
    """The place in a plan at which a target picks the passes that it needs at one level."""

    named: tuple[str, ...]
    """The lossless passes that the plan already has, which it leaves to the user."""


Leg = Call | Fit


def plan(
    calls: Sequence[Call],
    level: Level,
    output: Path | None,
    find: Callable[[str], Call],
    goal: Level | None = None,
) -> list[Call]:
    """Raises InputError if no way leads through the passes to the output, or with none, to `goal`."""
    goal = OUTPUT_LEVELS[output.suffix.lower()] if output else goal
    planned: list[Call] = []
    for index, call in enumerate(calls):
        wanted = _level_for(call, calls[index + 1 :], level, goal)
        planned += [*map(find, _WAYS.get((level, wanted), ())), call]
        level = CONVERSIONS.get(call.name, wanted)
    if goal is not None and goal != level:
        if (level, goal) not in _WAYS:
            suffixes = [suffix for suffix, each in OUTPUT_LEVELS.items() if _reaches(level, each)]
            raise InputError(
                f"-o {output}: {_NAMES[level]} cannot be written in this format. Use {' or '.join(suffixes)}, "
                "or start from the torch model."
                if output
                else f"{_NAMES[level]} cannot become {_NAMES[goal]}. Start from the torch model."
            )
        planned += map(find, _WAYS[level, goal])
    return planned


def with_fits(calls: Sequence[Call]) -> list[Leg]:
    """A Fit for each level of a plan: after what changes the structure, and before what loses precision."""
    fit = Fit(tuple(call.name for call in calls if call.declaration.promise != "budget"))
    legs: list[Leg] = []
    is_fitted = False
    for call in calls:
        if not is_fitted and (call.name in CONVERSIONS or call.declaration.promise == "budget"):
            legs.append(fit)
            is_fitted = True
        legs.append(call)
        is_fitted &= call.name not in CONVERSIONS
    return legs if is_fitted else [*legs, fit]


def _level_for(call: Call, later: Sequence[Call], level: Level, goal: Level | None) -> Level:
    supported = call.declaration.levels
    reachable = [each for each in (level, "edge", "onnx") if each in supported and _reaches(level, each)]
    if not reachable:
        raise InputError(
            f"{call.name} works on {' and '.join(supported)} models, and by then this one is {_NAMES[level]}. "
            "Start from another format, or change the order of the passes."
        )
    usable = [each for each in reachable if goal is None or _reaches(each, goal)]
    if not usable and goal is not None and _reaches(level, goal):
        raise InputError(
            f"{call.name} works on {' and '.join(supported)} models, from which no way leads to {_NAMES[goal]}. "
            "Leave it out, or choose another suffix for -o."
        )
    # Each format stores low precision in a way of its own, so a lossy pass runs in the format that is wanted.
    can_convert = all("onnx" in each.declaration.levels for each in (call, *later))
    if call.declaration.promise == "budget" and goal == "onnx" and can_convert:
        return "onnx"
    return (usable or reachable)[0]


def _reaches(level: Level, other: Level) -> bool:
    return level == other or (level, other) in _WAYS
