"""Gives two models the same inputs and lines up their outputs, across renames, cuts and host steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gsurg.host.steps import Step, Steps, describe
from gsurg.inspect.diff.matching import Matching, pair_ports
from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.errors import CheckError, InputError, RunError, brief
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.sample import Case, Sample, misfit
from gsurg.surgery.samples.sampler import outside
from gsurg.surgery.verify.metrics import EXACT_SNR, Comparison, compare_runs
from gsurg.surgery.verify.subject import Drive, Subject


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

    case: Case
    feeds: tuple[Arrays, Arrays]
    """As each graph takes it."""
    result: Arrays
    """B's outputs under A's names. Empty if B does not run."""
    failure: str | None = None


class Pairing:
    """Two models as the subjects of one check. Its samples are inputs of `source`, which is one of the two."""

    def __init__(self, a: Side, b: Side, matching: Matching, source: Side, cases: Sequence[Case]) -> None:
        """`cases` are the source's. Raise Incomparable if the other model takes none of them."""
        self.a, self.b, self.source, self._matching = a, b, source, matching
        self._target, self._steps = b if source is a else a, own_steps(a, b)
        self._hand_over = _Handover(
            source.program, self._target, self._steps[source is a], cases[0].sample.feeds
        )
        self.is_fed_from_inside = bool(self._hand_over.inner)
        to_a, to_b = (dict, self._hand_over) if source is a else (self._hand_over, dict)
        self.reference = Subject(
            a.program, Drive(to_a, lambda outputs: hosted(a, self._steps[0].after, outputs))
        )
        self.candidate = Subject(b.program, Drive(to_b, self._lined_up))

        problems = [self._hand_over.problem(case.sample.feeds) for case in cases]
        if all(problems):
            raise Incomparable(f"for {self._target.snapshot.name}, {str(problems[0]).partition('. ')[0]}")
        fitting = [case for case, problem in zip(cases, problems, strict=True) if not problem]
        try:
            self.cases = [
                Case(
                    case.sample,
                    self.reference.drive.after(case.outputs)
                    if source is a
                    else self.run_reference(case.sample),
                )
                for case in fitting
            ]
        except RunError as error:
            raise Incomparable(
                f"{a.snapshot.name} does not run on the inputs of {b.snapshot.name}: {error}"
            ) from error
        if a.program.level == b.program.level != "pte":
            b.program.follow(a.program)

    def run_reference(self, sample: Sample) -> Arrays:
        """Raise RunError unless both models take the sample and A runs on it."""
        if not self.is_fed_from_inside and (problem := self._hand_over.problem(sample.feeds)):
            raise RunError(problem)
        return self.reference.run(sample)

    @cached_property
    def trials(self) -> list[Trial]:
        return [self.trial(case) for case in self.cases]

    def trial(self, case: Case) -> Trial:
        sample = case.sample
        feeds = self.reference.drive.before(sample.feeds), self.candidate.drive.before(sample.feeds)
        try:
            return Trial(case, feeds, self.candidate.run(sample))
        except RunError as error:
            return Trial(case, feeds, {}, f"{self.b.snapshot.name} does not run on {sample.label}: {error}")

    def lowest_snr(self) -> float:
        return min((each.snr for row in compare_trials(self.trials) for each in row), default=EXACT_SNR)

    def _lined_up(self, outputs: Arrays) -> Arrays:
        result, reference = hosted(self.b, self._steps[1].after, outputs), self.cases[0].outputs
        names = pair_ports(list(reference), list(result))
        # An output of B that lies inside A marks a cut. It is no renamed output.
        names = {
            new: old for new, old in names.items() if new == old or self._matching.to_a.get(new, old) == old
        }
        return {old: _widened(result[new], reference[old]) for new, old in names.items()}


def pair_up(a: Side, b: Side, matching: Matching, cases_of: Callable[[Side], list[Case]]) -> Pairing:
    """Raise Incomparable if there is no input that both models take."""
    has_steps = [any(describe(side.steps).values()) for side in (a, b)]
    if has_steps[0] == has_steps[1] or _port_names(a) != _port_names(b):
        return _pairing(a, b, matching, cases_of)
    # The one without a meta file may be the original, or a copy of the other that left its meta file behind.
    as_copies = _pairing(replace(a, steps=Steps()), replace(b, steps=Steps()), matching, cases_of)
    try:
        with_steps = _pairing(a, b, matching, cases_of)
    except Incomparable:
        return as_copies
    return max(with_steps, as_copies, key=Pairing.lowest_snr)


def _pairing(a: Side, b: Side, matching: Matching, cases_of: Callable[[Side], list[Case]]) -> Pairing:
    """Make samples for A, or for B if only those suit both."""
    problems = []
    for source, steps in zip((a, b), own_steps(a, b), strict=True):
        try:
            if not describe(steps)["before"]:
                return Pairing(a, b, matching, source, cases_of(source))
        except Incomparable as error:
            problems.append(str(error))
    problems.append("each has host steps before its graph that the other lacks")
    raise Incomparable(f"the models take different inputs: {problems[0]}")


def compare_trials(trials: Sequence[Trial]) -> list[list[Comparison]]:
    labels = [trial.case.sample.label for trial in trials]
    return compare_runs(labels, [trial.case.outputs for trial in trials], [trial.result for trial in trials])


def own_steps(a: Side, b: Side) -> tuple[Steps, Steps]:
    """Return the host steps of each model that the other lacks."""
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


class _Handover:
    """Turns one model's inputs into the other's. A part that was cut from a model takes that one's inner values."""

    def __init__(self, source: Program, target: Side, steps: Steps, example: Arrays) -> None:
        self._target, self._steps, self._ports = target, steps, target.program.signature().inputs
        known = hosted(target, steps.before, example)
        missing = [port.name for port in self._ports if not port.optional and port.name not in known]
        computed = {name for row in source.rows() for name in row.outputs}
        self.inner = missing if computed.issuperset(missing) and _is_part(target.program, source) else []
        self._trace = Subject(source).watching(self.inner)

    def __call__(self, inputs: Arrays) -> Arrays:
        feeds = hosted(self._target, self._steps.before, inputs)
        feeds |= self._trace.run(Sample("", feeds)) if self.inner else {}
        names = pair_ports(
            list(feeds), [port.name for port in self._ports if not port.optional or port.name in feeds]
        )
        return {
            port.name: _as_taken(feeds[names[port.name]], port) for port in self._ports if port.name in names
        }

    def problem(self, inputs: Arrays) -> str | None:
        feeds, ranges = self(inputs), self._target.program.ranges()
        if problem := misfit(feeds, self._ports):
            return problem
        name = outside(feeds, self._ports, ranges)
        return name and f"{name} lies outside {ranges[name][0]}..{ranges[name][1] or ''}"


def _port_names(side: Side) -> list[list[str]]:
    signature = side.program.signature()
    return [[port.name for port in ports] for ports in (signature.inputs, signature.outputs)]


def _shared(a: Sequence[Step], b: Sequence[Step]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _is_part(part: Program, whole: Program) -> bool:
    nodes = {(row.op, *row.outputs) for row in whole.rows()}
    return 2 * sum((row.op, *row.outputs) in nodes for row in part.rows()) >= len(part.rows())


def _as_taken(value: Any, port: Port) -> Any:
    kinds = [kind for kind in ("float", "int") if kind in port.type and "<" not in port.type]
    if not (kinds and isinstance(value, np.ndarray) and kinds[0] in value.dtype.name):
        return value
    with np.errstate(over="ignore"):
        return value.astype(port.type, copy=False)


def _widened(value: Any, like: Any) -> Any:
    """Convert an output to the type of the other side's, since a model in float16 may give float16 outputs."""
    both = isinstance(value, np.ndarray) and isinstance(like, np.ndarray)
    return _as_taken(value, Port("", like.dtype.name, None)) if both else value
