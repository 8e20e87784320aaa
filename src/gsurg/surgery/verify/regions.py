"""Judges each changed region by itself, on the tensors that the model before the change gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.lineage import Change, Row
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.verify.metrics import Comparison, compare


@dataclass
class Regions:
    comparisons: list[Comparison] = field(default_factory=list)
    """The worst of each value that a region computes, in the order of the graph."""
    inexact: dict[str, Any] = field(default_factory=dict)
    """The floating-point values that are not reproduced bit for bit, each with an example."""

    def first_wrong(self, min_snr: float | None) -> Comparison | None:
        return next((each for each in self.comparisons if not each.holds(min_snr)), None)


def check_regions(
    before: Program, after: Program, changes: Sequence[Change], samples: Sequence[Sample]
) -> Regions:
    """Errors cannot travel from one region to the next here, so one that is wrong is wrong by itself."""
    computed = {name for change in changes for name in change.outputs}
    outputs = [name for row in after.rows() for name in row.outputs if name in computed]
    inputs = list(dict.fromkeys(name for change in changes for name in change.inputs))
    regions = Regions()
    if not outputs:
        return regions

    trace = before.session(Probe(fetch=[*inputs, *outputs]))
    replay = None
    worst: dict[str, Comparison] = {}
    for sample in samples:
        truth = trace(sample.feeds)
        replay = replay or after.session(
            Probe(fetch=outputs, override={name: truth[name] for name in inputs})
        )
        try:
            results = replay(sample.feeds | truth)
        except RunError:
            results = _computable(after, outputs, {name: truth[name] for name in inputs}, sample.feeds)
        for name in outputs:
            found = compare(name, sample.label, truth[name], results.get(name))
            if name not in worst or found.snr < worst[name].snr:
                worst[name] = found
            if found.max_error and isinstance(truth[name], np.ndarray) and truth[name].dtype.kind == "f":
                regions.inexact[name] = truth[name].ravel()[:0].copy()
    regions.comparisons = list(worst.values())
    return regions


def _computable(after: Program, outputs: list[str], given: Arrays, feeds: Arrays) -> Arrays:
    """The longest run of `outputs` from the start that can be computed, found by bisection."""
    results: Arrays = {}
    good, bad = 0, len(outputs)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            results = after.session(Probe(fetch=outputs[:middle], override=given))(feeds | given)
            good = middle
        except RunError:
            bad = middle
    return results


def producer(rows: Sequence[Row], value: str) -> Row | None:
    return next((row for row in rows if value in row.outputs), None)
