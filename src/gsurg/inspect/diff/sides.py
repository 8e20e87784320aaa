"""Gives two models the same inputs and lines up their outputs, across renames, cuts and host steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.host.steps import Step, Steps, describe
from gsurg.inspect.diff.matching import Matching, pair_ports
from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.errors import CheckError, InputError, RunError, brief
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.samples.sample import misfit
from gsurg.surgery.samples.sampler import Case, sizes_in


class Incomparable(CheckError):
    """No input could be found that both models take."""


@dataclass(frozen=True)
class Side:
    snapshot: Snapshot
    program: Program
    steps: Steps


@dataclass(frozen=True)
class Trial:
    """One sample through both models."""

    label: str
    feeds: tuple[Arrays, Arrays]
    reference: Arrays
    result: Arrays
    """Under the names of `reference`. Empty if B does not run."""
    failure: str | None = None


def own_steps(a: Side, b: Side) -> tuple[Steps, Steps]:
    """The host steps of each that the other lacks."""
    (before_a, after_a), (before_b, after_b) = (describe(side.steps).values() for side in (a, b))
    first, last = _shared(before_a, before_b), _shared(after_a[::-1], after_b[::-1])
    return (
        Steps(before_a[first:], after_a[: len(after_a) - last]),
        Steps(before_b[first:], after_b[: len(after_b) - last]),
    )


def hosted(side: Side, steps: Callable[[Arrays], Arrays], arrays: Arrays) -> Arrays:
    try:
        return steps(arrays)
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise InputError(
            f"the host steps of {side.snapshot.name} do not fit it: {brief(error)}. "
            "Run gsurg again to rewrite its meta file."
        ) from error


def _shared(a: Sequence[Step], b: Sequence[Step]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def trials(a: Side, b: Side, matching: Matching, cases_of: Callable[[Side], list[Case]]) -> list[Trial]:
    """Samples are made for A, or for B if only those suit both. Raises Incomparable."""
    steps_a, steps_b = own_steps(a, b)
    problem = "each has host steps before its graph that the other lacks"
    for source, target, own, other in ((a, b, steps_a, steps_b), (b, a, steps_b, steps_a)):
        if describe(own)["before"]:
            continue
        cases = cases_of(source)
        feeds = _handed_over(
            source.program,
            target.program,
            [hosted(target, other.before, case.sample.feeds) for case in cases],
        )
        problems = [_misfit(each, target.program) for each in feeds]
        fitting = [(case, each) for case, each, why in zip(cases, feeds, problems, strict=True) if not why]
        if fitting:
            pairs = [
                (case.sample.feeds, each) if source is a else (each, case.sample.feeds)
                for case, each in fitting
            ]
            known = [case.outputs for case, _ in fitting] if source is a else None
            return _run(a, b, matching, [case.sample.label for case, _ in fitting], pairs, known)
        problem = (
            f"for {target.snapshot.name}, {str(problems[0]).partition('. ')[0]}" if source is a else problem
        )
    raise Incomparable(f"the models take different inputs: {problem}")


def _misfit(feeds: Arrays, program: Program) -> str | None:
    ports = program.signature().inputs
    if problem := misfit(feeds, ports):
        return problem
    sizes = sizes_in(feeds, ports) if program.ranges() else {}
    for name, (low, high) in program.ranges().items():
        if not low <= sizes.get(name, low) <= (high or sizes.get(name, low)):
            return f"{name} is {sizes[name]}, outside {low}..{high or ''}"
    return None


def _handed_over(source: Program, target: Program, samples: list[Arrays]) -> list[Arrays]:
    """A part that was cut from a model takes the model's inner values."""
    ports = target.signature().inputs
    computed = {name for row in source.rows() for name in row.outputs}
    missing = [port.name for port in ports if not port.optional and port.name not in samples[0]]
    if missing and computed.issuperset(missing) and _is_part(target, source):
        run = source.session(Probe(fetch=missing))
        samples = [feeds | run(feeds) for feeds in samples]
    wanted = [port.name for port in ports if not port.optional or port.name in samples[0]]
    names = pair_ports(list(samples[0]), wanted)
    return [
        {p.name: _as_taken(feeds[names[p.name]], p) for p in ports if p.name in names} for feeds in samples
    ]


def _is_part(part: Program, whole: Program) -> bool:
    nodes = {(row.op, *row.outputs) for row in whole.rows()}
    return 2 * sum((row.op, *row.outputs) in nodes for row in part.rows()) >= len(part.rows())


def _as_taken(value: Any, port: Port) -> Any:
    kinds = [kind for kind in ("float", "int") if kind in port.type and "<" not in port.type]
    if not (kinds and isinstance(value, np.ndarray) and kinds[0] in value.dtype.name):
        return value
    with np.errstate(over="ignore"):
        return value.astype(port.type, copy=False)


def _run(
    a: Side,
    b: Side,
    matching: Matching,
    labels: Sequence[str],
    feeds: Sequence[tuple[Arrays, Arrays]],
    known: Sequence[Arrays] | None,
) -> list[Trial]:
    steps_a, steps_b = own_steps(a, b)
    try:
        references = known or list(map(a.program.session(), (each for each, _ in feeds)))
    except RunError as error:
        raise Incomparable(
            f"{a.snapshot.name} does not run on the inputs of {b.snapshot.name}: {error}"
        ) from error
    if a.program.level == b.program.level != "pte":
        b.program.follow(a.program)
    found, run = [], None
    for label, both, outputs in zip(labels, feeds, references, strict=True):
        reference = hosted(a, steps_a.after, outputs)
        try:
            run = run or b.program.session()
            result = hosted(b, steps_b.after, run(both[1]))
        except RunError as error:
            found.append(
                Trial(label, both, reference, {}, f"{b.snapshot.name} does not run on {label}: {error}")
            )
            continue
        names = pair_ports(list(reference), list(result))
        # An output of B that lies inside A marks a cut. It is no renamed output.
        names = {new: old for new, old in names.items() if new == old or matching.to_a.get(new, old) == old}
        lined_up = {old: _widened(result[new], reference[old]) for new, old in names.items()}
        found.append(Trial(label, both, reference, lined_up))
    return found


def _widened(value: Any, like: Any) -> Any:
    """A model in float16 may give its outputs in float16 too."""
    both = isinstance(value, np.ndarray) and isinstance(like, np.ndarray)
    return _as_taken(value, Port("", like.dtype.name, None)) if both else value
