"""Compares two models although one rounds a duration or picks an index otherwise, by giving it the other's."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.samples.sample import Case
from gsurg.surgery.verify.metrics import Comparison
from gsurg.surgery.verify.subject import Subject


def is_tipped(comparisons: Iterable[Comparison]) -> bool:
    return any(each.mismatch in ("shape", "whole numbers") for each in comparisons)


class HeldDecisions:
    def __init__(self, reference: Subject, candidate: Subject) -> None:
        decisions, names = reference.program.decisions, candidate.names
        self._results, self.grounds = (
            [name for name in each if names is None or name in names]
            for each in (decisions.results, decisions.grounds)
        )
        self._trace = reference.watching([*self._results, *self.grounds])

    def __bool__(self) -> bool:
        return bool(self._results)

    def case(self, case: Case) -> Case:
        """Feed the reference's decisions in. Its integer outputs give way to the real numbers behind them."""
        found = self._trace.run(case.sample)
        outputs: Arrays = case.outputs | {name: found[name] for name in self.grounds}
        sample = replace(case.sample, injected={name: found[name] for name in self._results})
        return Case(
            sample, {name: each for name, each in outputs.items() if not (self.grounds and _is_whole(each))}
        )


def _is_whole(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biu"
