"""Solves for the input sizes at which a size inside the graph meets a boundary, or a guard turns false."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gsurg.surgery.graph.ports import Bounds
from gsurg.surgery.graph.values import Evaluator, Formula, Guard
from gsurg.surgery.samples.boundaries import LONGEST, Boundary
from gsurg.surgery.samples.family import Family

_NEAR = 1 << 13
"""Most boundaries lie within this many sizes of the first sample's, and searching that few costs little."""
_WELL_PAST = 1.125
_TURNS = 3
"""A guard on a remainder turns at every other size. Its first few turns stand for the rest."""

Change = dict[str, int]


class SizeSearch:
    """Evaluates a formula at every size of one dimension at once, with the others as in the first sample."""

    def __init__(self, family: Family, declared: Mapping[str, Bounds]) -> None:
        self._family, self._declared = family, declared
        self._names = [*family.lengths, *filter(None, [family.batch])]
        self._sweeps: dict[tuple[str, int], tuple[Any, Evaluator]] = {}

    def around(self, boundary: Boundary) -> list[Change]:
        """Find each side of a bound, or each side of the next multiple of a stride, along one dimension."""
        number, formula = boundary.number, boundary.size
        for name in self._names if formula else ():
            assert formula is not None
            first = self._family.sizes[name]
            sizes, inner = self._sweep(formula, name, first + _NEAR)
            if inner is None:
                continue
            if not boundary.is_bound:
                tests = [(sizes >= first) & (inner % number == rest) for rest in (0, 1, number - 1)]
            else:
                if inner[len(inner) // 2] < inner[-1] <= number:
                    sizes, inner = self._sweep(formula, name, LONGEST)
                tests = [inner > number, inner >= number] if inner[0] <= number else []
            return [
                {name: size}
                for size in dict.fromkeys(int(sizes[each.argmax()]) for each in tests if each.any())
            ]
        return []

    def well_past(self, boundary: Boundary) -> list[Change]:
        """Find a size so far beyond a bound that a later stride cannot swallow the excess."""
        return self.around(replace(boundary, number=int(boundary.number * _WELL_PAST)))[:1]

    def across(self, guard: Guard) -> Iterator[Change]:
        """Find both sides of the places where the guard turns, over the whole declared range."""
        for name in self._names:
            sizes, holds = self._sweep(guard.holds, name, LONGEST)
            if holds is None:
                continue
            turns = np.flatnonzero(holds[1:] != holds[:-1])
            ahead = turns[sizes[turns] >= self._family.sizes[name]]
            for turn in dict.fromkeys([*turns[:1], *ahead[:_TURNS], *turns[-1:]]):
                yield from ({name: int(size)} for size in sizes[turn : turn + 2])

    def _sweep(self, formula: Formula, name: str, reach: int) -> tuple[Any, Any]:
        """Return the sizes of a dimension, and the formula at each. That is None if it does not depend on them."""
        if (name, reach) not in self._sweeps:
            low, high = self._declared.get(name, (0, None))
            sizes, first = np.arange(low, max(min(high or reach, reach), low) + 1), self._family.sizes[name]
            here, beyond = self._family.shapes({}), self._family.shapes({name: first + 1})
            shapes = {
                key: [
                    a if a == b else a + (b - a) * (sizes - first)
                    for a, b in zip(shape, beyond[key], strict=True)
                ]
                for key, shape in here.items()
            }
            self._sweeps[name, reach] = sizes, Evaluator(shapes)
        sizes, evaluate = self._sweeps[name, reach]
        # An evaluator keeps every step of every formula, which at the longest reach is 8 MB each.
        try:
            values = (evaluate.fresh() if reach == LONGEST else evaluate)(formula)
        except LookupError:  # the formula is about a graph that takes other inputs
            return sizes, None
        return sizes, values if np.ndim(values) else None
