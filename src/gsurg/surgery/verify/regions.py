"""Compares the values that changed nodes compute, so that a fault is seen where it starts."""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cached_property

import numpy as np

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph import flow
from gsurg.surgery.graph.edit import Edit
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.verify.floor import Floor
from gsurg.surgery.verify.metrics import Comparison, compare
from gsurg.surgery.verify.subject import Subject
from gsurg.surgery.verify.tolerance import Tolerance

REGION_ULPS = 8
"""A region that gets the reference's own tensors has only its own few roundings to answer for."""
_REDEFINED_SNR, _MOST_REDEFINED = 40.0, 8
"""A smaller error may vanish in a later sum by chance, but one this large must have been undone on purpose."""


def changed_values(edit: Edit) -> list[str]:
    """List the values that the added nodes compute and the reference has too, by its names, in order."""
    in_reference = {own: name for name, own in edit.pairs.items()}
    return [in_reference[name] for row in edit.added for name in row.outputs if name in in_reference]


class InnerValues:
    """Compares chosen inner values of two subjects, on samples that may feed others in."""

    def __init__(self, reference: Subject, candidate: Subject, edit: Edit, names: Sequence[str]) -> None:
        self._reference, self._candidate = reference.watching(names), candidate.watching(names)
        self._edit, self._names = edit, names
        self.worst: dict[str, Comparison] = {}
        """For each value, over all samples so far."""

    def wrong(
        self, sample: Sample, tolerance: Tolerance, most_ulps: float, expected: Arrays | None = None
    ) -> list[Comparison]:
        """List the values that differ by more than rounding explains. Raise RunError if the reference fails."""
        self._candidate.run_ahead([sample])
        expected = self._reference.run(sample) if expected is None else expected
        try:
            result = self._candidate.run(sample)
        except RunError:
            result = self._computable(sample)
        # Where a varied value overflows in the reference, the rewrite is free to do otherwise.
        names = [name for name in self._names if sample.role != "extreme" or _is_finite(expected[name])]
        found = [compare(name, sample.label, expected[name], result.get(name)) for name in names]
        for each in found:
            if each.value not in self.worst or each.snr < self.worst[each.value].snr:
                self.worst[each.value] = each
        if not (differences := tolerance.exceeded_by(found)):
            return []
        return self._floor.measure(
            sample, expected, result, differences, most_ulps, is_its_own=True
        ).unexplained

    @cached_property
    def _floor(self) -> Floor:
        return Floor(self._reference, self._edit)

    def _computable(self, sample: Sample) -> Arrays:
        """Compute as many of the values, from the first on, as the candidate can. Found by bisection."""
        results: Arrays = {}
        good, bad = 0, len(self._names)
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                results, good = self._candidate.watching(self._names[:middle]).run(sample), middle
            except RunError:
                bad = middle
        return results


class Regions:
    """Runs each changed region on the reference's own tensors, so that no error travels from one to the next."""

    def __init__(self, reference: Subject, candidate: Subject, edit: Edit) -> None:
        in_reference = {own: name for name, own in edit.pairs.items()}
        values = reference.program.values()
        read = [in_reference[name] for row in edit.added for name in row.inputs if name in in_reference]
        read += [
            name
            for row in edit.removed
            for name in row.inputs
            if name in edit.pairs and values[name].is_float
        ]
        self._inputs, self._outputs = list(dict.fromkeys(read)), changed_values(edit)
        self._candidate, self._pairs = candidate, edit.pairs
        self._trace = reference.watching([*self._inputs, *self._outputs])
        self._inner = InnerValues(reference, candidate, edit, self._outputs)

    @property
    def comparisons(self) -> list[Comparison]:
        """The worst of each value that a region computes, in the order of the graph."""
        return list(self._inner.worst.values())

    def trace_ahead(self, sample: Sample) -> None:
        """Start to compute the reference's tensors in the background."""
        if self._outputs:
            self._trace.run_ahead([sample])

    def first_wrong(
        self, sample: Sample, tolerance: Tolerance, ulps: float = REGION_ULPS
    ) -> Comparison | None:
        """Raise RunError if the reference's tensors cannot be had."""
        if not self._outputs:
            return None
        # A value may keep its name and mean something else, as when a gain is moved further down the graph.
        # It is then left free, and the changed values after it must come out right all the same.
        first, redefined, free = None, list[str](), set[str]()
        while wrong := next(
            (each for each in self._wrong(sample, tolerance, ulps, free) if each.value not in redefined), None
        ):
            first = first or wrong
            redefined.append(wrong.value)
            is_deliberate = wrong.snr < _REDEFINED_SNR and len(redefined) <= _MOST_REDEFINED
            if not is_deliberate or not (free := self._until_next_change(redefined)):
                return first
        return None

    def _wrong(self, sample: Sample, tolerance: Tolerance, ulps: float, free: Set[str]) -> list[Comparison]:
        """Run the regions on the reference's tensors. The candidate computes those in `free` by itself."""
        injected = {name: each for name, each in sample.injected.items() if name not in free}
        truth = self._trace.run(replace(sample, injected=injected) if sample.injected else sample)
        forced = {name: truth[name] for name in self._inputs if name not in free} | injected
        return self._inner.wrong(replace(sample, injected=forced), tolerance, ulps, truth)

    def _until_next_change(self, names: Sequence[str]) -> set[str]:
        """Find all that follows these values up to the next changed ones, or nothing if that could hide a fault."""
        program, pairs = self._candidate.program, self._pairs
        compared = {pairs[name] for name in self._outputs if name not in names}
        reached = {pairs[name] for name in names}
        for row in program.rows():
            if not reached.isdisjoint(flow.data_inputs(row)):
                if flow.kind(row) in flow.ROUNDINGS | flow.COMPARISONS:
                    return set()
                reached.update(set(row.outputs) - compared)
        if any(port.name in reached for port in program.signature().outputs):
            return set()
        return {name for name, own in pairs.items() if own in reached}


def _is_finite(value: object) -> bool:
    return not (isinstance(value, np.ndarray) and value.dtype.kind == "f") or bool(np.isfinite(value).all())
