"""Puts the conversions between levels into a chain of passes, where it needs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.levels import OUTPUT_LEVELS, Level
from gsurg.surgery.run.protocol import Call

_Ways = dict[tuple[Level, Level], list[Call]]
"""The conversions that lead from one level to another, for each pair that has any."""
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
    """The lossless passes that the plan already has, which the target must not pick again."""
    is_last: bool = False
    """Whether it only repairs what the passes after an earlier Fit have undone."""


Leg = Call | Fit
"""One step of a plan."""


def plan(
    calls: Sequence[Call],
    level: Level,
    output: Path | None,
    conversions: Sequence[Call],
    goal: Level | None = None,
) -> list[Call]:
    """Return `calls` with the conversions that lead to the format of `output`, or with none, to `goal`.

    Raises InputError if there is no such way.
    """
    ways = _ways(conversions)
    goal = OUTPUT_LEVELS[output.suffix.lower()] if output else goal
    planned: list[Call] = []
    for index, call in enumerate(calls):
        wanted = _level_for(call, calls[index + 1 :], level, goal, ways)
        planned += [*ways[level, wanted], call]
        level = call.converts_to or wanted
    if goal is not None and goal != level:
        if (level, goal) not in ways:
            suffixes = [suffix for suffix, each in OUTPUT_LEVELS.items() if (level, each) in ways]
            raise InputError(
                f"-o {output}: {_NAMES[level]} cannot be written in this format. Use {' or '.join(suffixes)}, "
                "or start from the torch model."
                if output
                else f"{_NAMES[level]} cannot become {_NAMES[goal]}. Start from the torch model."
            )
        planned += ways[level, goal]
    return planned


def usual_suffix(model: Path, calls: Sequence[Call]) -> str:
    """Return the suffix of the format in which the passes leave the model."""
    if model.suffix.lower() not in (".pt2", ".pte"):
        return ".onnx"
    for call in calls:
        levels = call.declaration.levels
        if call.converts_to == "onnx" or not {"aten", "edge"} & levels.keys():
            return ".onnx"
        if call.lowers or "aten" not in levels:
            return ".pte"
    return model.suffix


def with_fits(calls: Sequence[Call]) -> list[Leg]:
    """Insert a Fit at each level of a plan: before its first lossy pass or its conversion, or else at its end."""
    fit = Fit(tuple(call.name for call in calls if call.declaration.promise != "budget"))
    legs: list[Leg] = []
    is_fitted = False
    for call in calls:
        if not is_fitted and (call.converts_to or call.declaration.promise == "budget"):
            legs.append(fit)
            is_fitted = True
        legs.append(call)
        is_fitted &= call.converts_to is None
    return [*legs, *([] if is_fitted else [fit]), Fit((), is_last=True)]


def _level_for(call: Call, later: Sequence[Call], level: Level, goal: Level | None, ways: _Ways) -> Level:
    """Choose the level at which `call` runs, for a model that is now at `level`."""
    supported = call.declaration.levels
    reachable = [each for each in (level, "edge", "onnx") if each in supported and (level, each) in ways]
    if not reachable:
        raise InputError(
            f"{call.name} works on {' and '.join(supported)} models, and by then this one is {_NAMES[level]}. "
            "Start from another format, or change the order of the passes."
        )
    usable = [each for each in reachable if goal is None or (each, goal) in ways]
    if not usable and goal is not None and (level, goal) in ways:
        raise InputError(
            f"{call.name} works on {' and '.join(supported)} models, which cannot be converted to {_NAMES[goal]}. "
            "Leave it out, or choose another suffix for -o."
        )
    # Each format stores low precision in a way of its own, so a lossy pass runs in the format that is wanted.
    can_convert = all("onnx" in each.declaration.levels for each in (call, *later))
    if call.declaration.promise == "budget" and goal == "onnx" and can_convert:
        return "onnx"
    return (usable or reachable)[0]


def _ways(conversions: Sequence[Call]) -> _Ways:
    ways: _Ways = {(level, level): [] for level in _NAMES}
    for _ in conversions:  # each round finds the ways that are one conversion longer
        for (start, end), way in list(ways.items()):
            for call in conversions:
                if call.converts_to and end in call.declaration.levels:
                    ways.setdefault((start, call.converts_to), [*way, call])
    return ways
