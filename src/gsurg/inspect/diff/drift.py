"""Measures the error of each pair of values, and whether its node introduces that error or inherits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gsurg.inspect.diff.matching import Matching
from gsurg.inspect.diff.sketch import MASKED, Sketch
from gsurg.inspect.diff.tracing import Survey
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.piecewise import PiecewiseRun, pieces
from gsurg.surgery.programs.program import Program
from gsurg.surgery.verify.metrics import HALF_ROUNDING_SNR, Comparison, compare

Kind = Literal["agrees", "inherits", "introduces"]
_HUGELY_NEGATIVE = -1e4
"""The mildest stand-in for minus infinity that masks commonly use."""
_HALF_TYPES = ("float16", "bfloat16")


@dataclass(frozen=True, slots=True)
class Drift:
    a: str
    b: str
    total: Comparison
    """The error when each model runs by itself."""
    own: Comparison | None
    """The error when B's node is fed A's tensors. None if B does not run on those."""

    @property
    def kind(self) -> Kind:
        if self.total.holds():
            return "agrees"
        return "introduces" if self.own is not None and not self.own.holds() else "inherits"


@dataclass(frozen=True)
class Trace:
    """One model's run on one sample."""

    program: Program
    feeds: Arrays
    survey: Survey


def measure(
    a: Trace, b: Trace, matching: Matching, label: str, budget: int, progress: Callable[[float], None]
) -> list[Drift]:
    """Compare each pair of values, in A's order. The three runs (A, B, B on A's tensors) share `budget`."""
    seen = set(b.survey.seen)
    partners = {name: matching.to_b[name] for name in a.survey.seen if matching.to_b.get(name) in seen}
    halved_a, halved_b = _behind_half(a), _behind_half(b)

    def judge(name: str, reference: Any, result: Any) -> Comparison:
        found = _compare(name, label, reference, result, any_shape=matching.how[partners[name]] == "numerics")
        is_halved = name in halved_a or partners[name] in halved_b
        return replace(found, rounding=min(found.rounding, HALF_ROUNDING_SNR)) if is_halved else found

    reference = PiecewiseRun(a.program, a.feeds, partners)
    free = PiecewiseRun(b.program, b.feeds, partners.values())
    forced: PiecewiseRun | None = None
    drifts: list[Drift] = []
    for piece in pieces(list(partners), a.survey.counts(), budget // 3):
        progress(len(drifts) / len(partners))
        names = [partners[name] for name in piece]
        truth, start = list(reference.take(piece).values()), forced or free.fork()
        results = list(free.take(names).values())
        totals = list(map(judge, piece, truth, results))
        owns: Sequence[Comparison | None] = totals
        # Until the first difference, forcing would change nothing.
        if forced is not None or any(each.max_error or each.problem for each in totals):
            for_b = zip(names, map(fitted, truth, map(b.survey.sketches.get, names)), strict=True)
            force = {name: value for name, value in for_b if value is not None}
            try:
                alone = start.take(names, force=force).values()
                compared = zip(piece, truth, results, alone, totals, strict=True)
                owns = [
                    total if _same_bits(result, own) else judge(name, expected, own)
                    for name, expected, result, own, total in compared
                ]
                forced = start
            except RunError:
                owns, forced = [None] * len(piece), None
        drifts += map(Drift, piece, names, totals, owns)
    return drifts


def _behind_half(trace: Trace) -> set[str]:
    """Find the values that are in half precision or follow from one that is, and so have its rounding."""
    found = {name for name, each in trace.survey.sketches.items() if each.type in _HALF_TYPES}
    for row in trace.program.rows():
        has_half_constant = any(each.startswith(_HALF_TYPES) for each in row.constants.values())
        if has_half_constant or not found.isdisjoint(row.inputs):
            found.update(filter(None, row.outputs))
    return found


def _same_bits(first: Any, second: Any) -> bool:
    both = isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and first.dtype.kind != "O"
    return both and first.shape == second.shape and first.tobytes() == second.tobytes()


def _compare(name: str, label: str, reference: Any, result: Any, *, any_shape: bool) -> Comparison:
    """Compare two inner values, which may differ in type or by an axis of 1 and still be the same."""
    if not (isinstance(reference, np.ndarray) and isinstance(result, np.ndarray)):
        return compare(name, label, reference, result)
    if reference.size == result.size and (any_shape or reference.squeeze().shape == result.squeeze().shape):
        result = result.reshape(reference.shape)
    if reference.dtype == result.dtype or {reference.dtype.kind, result.dtype.kind} & set("OU"):
        return compare(name, label, reference, result)
    if not all("float" in each.dtype.name for each in (reference, result)):
        return compare(name, label, reference.astype(np.float64), result.astype(np.float64))
    reference, result = reference.astype(np.float32, copy=False), result.astype(np.float32, copy=False)
    if reference.shape == result.shape and reference.size and not reference.min() > _HUGELY_NEGATIVE:
        # A masked element is -1e38, -65504 or -inf depending on its type, and all of these count as equal.
        masked = (np.minimum(reference, result) < -MASKED) & (
            np.maximum(reference, result) <= _HUGELY_NEGATIVE
        )
        reference, result = np.where(masked, 0, reference), np.where(masked, 0, result)
    return compare(name, label, reference, result)


def fitted(value: Any, other: Sketch | None) -> Any:
    """Give a value the shape and type of its partner. Return None if their ranks cannot agree."""
    if other is None or not isinstance(value, np.ndarray):
        return None
    if value.size == np.prod(other.shape):
        value = value.reshape(other.shape)
    elif value.ndim != len(other.shape):
        return None
    with np.errstate(all="ignore"):
        return value.astype(other.type, copy=False)
