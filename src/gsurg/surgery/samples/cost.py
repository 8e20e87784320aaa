"""Estimates what a run costs from the graph alone, so that the choice of samples never depends on a clock."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from gsurg.surgery.graph import flow
from gsurg.surgery.graph.values import Evaluator, Size
from gsurg.surgery.programs.program import Program

# Rough times on one core of a current CPU. They only ration samples, so being off by a few times does no harm.
_SECONDS_PER_ELEMENT, _SECONDS_PER_PRODUCT, _SECONDS_PER_WEIGHT_BYTE = 2e-9, 4e-11, 2e-10
_SECONDS_PER_NODE = {"onnx": 5e-6, "pte": 5e-6, "aten": 5e-5, "edge": 5e-5}
_SECONDS_TO_COMPARE = 2e-4
_OUTPUT_PASSES = 8
"""How many times an output's elements are read, by host steps and the comparison."""
_STEPS_PER_TOKEN = 32
"""Stands for a length that the model predicts, which lies between its frame rate and its sample rate."""

Shapes = Mapping[str, tuple[int, ...]]


class Estimate(NamedTuple):
    seconds: float
    largest: int
    """The number of elements of the largest value that grows with the inputs."""
    empty: int
    """How many of the shapes that vary with the inputs are empty."""


class Cost:
    def __init__(self, program: Program) -> None:
        self._values = values = program.values()
        self._guess = _STEPS_PER_TOKEN if program.decisions.sizing else 1
        signature, rows = program.signature(), program.rows()
        self._dynamic = [
            (port.name, axis)
            for port in signature.inputs
            for axis, dim in enumerate(port.shape or ())
            if not isinstance(dim, int)
        ]
        self._fixed = (
            _SECONDS_TO_COMPARE
            + len(rows) * _SECONDS_PER_NODE[program.level]
            + program.size() * _SECONDS_PER_WEIGHT_BYTE
        )
        self._rates: dict[tuple[Size | None, ...], float] = Counter()  # type: ignore[assignment]
        """For each shape, the seconds that each of its elements costs over all values of that shape."""
        self._estimates: dict[Hashable, Estimate] = {}
        self.has_unknown_sizes = False
        for row in rows:
            shape = values[row.outputs[0]].shape if row.outputs else ()
            self.has_unknown_sizes |= shape is None or None in shape
            weight = max((values[name].count or 0 for name in row.inputs), default=0)
            # A square weight of n elements takes sqrt(n) products for each element of the result.
            products = math.sqrt(weight) if flow.kind(row) in flow.LAYERS or "nbits" in flow.kind(row) else 0
            self._rates[(None,) if shape is None else shape] += (
                _SECONDS_PER_ELEMENT + products * _SECONDS_PER_PRODUCT
            )
        for port in signature.inputs:
            self._rates[values[port.name].shape or (None,)] += _SECONDS_PER_ELEMENT
        for port in signature.outputs:
            self._rates[values[port.name].shape or (None,)] += _OUTPUT_PASSES * _SECONDS_PER_ELEMENT

    def at(self, shapes: Shapes) -> Estimate:
        if (key := tuple(shapes.items())) not in self._estimates:
            self._estimates[key] = self._estimate(shapes)
        return self._estimates[key]

    def _estimate(self, shapes: Shapes) -> Estimate:
        evaluate = Evaluator(shapes)
        counts = {shape: self._count(shape, shapes, evaluate) for shape in self._rates}
        growing = [n for shape, n in counts.items() if not all(isinstance(size, int) for size in shape)]
        return Estimate(
            self._fixed + sum(self._rates[shape] * count for shape, count in counts.items()),
            max(growing, default=0),
            growing.count(0),
        )

    def elements(self, names: Sequence[str], shapes: Shapes) -> list[int]:
        """Estimate the number of elements of each of these values."""
        evaluate = Evaluator(shapes)
        known = (self._values[name].shape for name in names)
        return [self._count((None,) if shape is None else shape, shapes, evaluate) for shape in known]

    def _count(self, shape: Sequence[Size | None], shapes: Shapes, evaluate: Evaluator) -> int:
        """Multiply out a shape. Its unknown axes together count as one time axis."""
        count = math.prod(max(int(evaluate(size)), 0) for size in shape if size is not None)
        if None in shape:
            count *= self._guess * max(
                (shapes[name][axis] for name, axis in self._dynamic if name in shapes), default=1
            )
        return count
