"""Puts the results of shape analysis into the form that all levels share."""

import math
from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import Analysis, sizes
from gsurg.surgery.graph.onnx.analysis.slices import Cut
from gsurg.surgery.graph.onnx.graphs import name_of, nested_graphs, values_of
from gsurg.surgery.graph.onnx.rows import dtype_name
from gsurg.surgery.graph.values import CONTENT_ELEMENTS, Formula, Size, ValueInfo, Values

# Slices run "to the end" with bounds near 2**63, on which NumPy's arithmetic would overflow.
_FAR = 2**40


def describe_values(model: ir.Model, inputs: Collection[str] | None = None) -> Values:
    """Describe every value of the main graph and its subgraphs, with formulas of these inputs or else of all."""
    known = Analysis.of(model)
    given = [value for value in model.graph.inputs if inputs is None or value.name in inputs]
    formulas, values = _Formulas(given, known), Values()
    for value in (value for graph in nested_graphs(model.graph) for value in values_of(graph)):
        facts = known[value]
        content: list[Any] = []
        if facts.dtype != ir.DataType.STRING and (facts.count or math.inf) <= CONTENT_ELEMENTS:
            if facts.content is not None:
                content = [formulas[size] for size in facts.content.ravel().tolist()]
            elif facts.array is not None:
                content = facts.array.ravel().tolist()
        values[name_of(value)] = ValueInfo(
            "" if facts.dtype is None else dtype_name(facts.dtype),
            None if facts.shape is None else tuple(formulas[size] for size in facts.shape),
            tuple(each for each in content if isinstance(each, int | float | Formula)),
        )
    return values


class _Formulas:
    """Translates the analysis's symbolic sizes. A size that depends on data becomes None."""

    def __init__(self, inputs: Sequence[ir.Value], known: Analysis) -> None:
        self._done: dict[sizes.Symbolic, Size | None] = {}
        for value in inputs:
            for axis, size in enumerate(known.shape(value) or ()):
                if isinstance(size, sizes.Symbolic) and not value.is_initializer():
                    self._done.setdefault(size, Formula.axis(name_of(value), axis))

    def __getitem__(self, size: Any) -> Size | None:
        if not isinstance(size, sizes.Symbolic):
            return max(min(int(size), _FAR), -_FAR)
        if size not in self._done:
            lone = sizes.lone_unknown(size)
            self._done[size] = self._unknown(lone) if lone else self._polynomial(size)
        return self._done[size]

    def _polynomial(self, size: sizes.Symbolic) -> Formula | None:
        terms = [
            Formula.of(
                lambda *each: math.prod(each),
                self[factor],
                *(self[sizes.Symbolic({(each,): 1})] for each in monomial),
            )
            for monomial, factor in size.terms.items()
        ]
        return Formula.of(lambda *each: sum(each), *terms)

    def _unknown(self, unknown: sizes.Unknown) -> Size | None:
        match unknown.key:
            case ("floor" | "quotient", dividend, divisor):
                return Formula.of(np.floor_divide, self[dividend], self[divisor])
            case ("broadcast", frozenset() as members):
                return Formula.of(lambda *each: reduce(np.maximum, each), *(self[each] for each in members))
            case ("or zero", count):
                return Formula.of(np.maximum, self[count], 0)
            case ("or if zero", entry, _):
                return self[entry]
            case ("slice", size, Cut(start, end, step)) if step > 0:
                return Formula.of(_slice_length, self[size], self[start], self[end], step)
        return None


def _slice_length(size: Any, start: Any, end: Any, step: int) -> Any:
    start, end = (np.clip(bound + size * (bound < 0), 0, size) for bound in (start, end))
    return np.maximum(-((start - end) // step), 0)
