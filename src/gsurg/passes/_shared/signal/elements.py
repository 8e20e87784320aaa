"""Follows single elements back through a graph, and finds the formula that computes them.

Operators that only move data are run on element numbers instead of values. So any mix of slices, splits,
transposes and reshapes reduces to one question: which elements of an earlier value are these?
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.passes._shared.signal.flow import Flow
from gsurg.passes._shared.signal.formulas import PerBin, simplify
from gsurg.passes._shared.signal.operators import ELEMENTWISE, REDUCTIONS, Term, moves_data
from gsurg.surgery.graph.onnx.evaluate import EvaluationError, evaluate
from gsurg.surgery.graph.onnx.graphs import name_of, op, reads
from gsurg.surgery.graph.onnx.rows import describe_node

EVALUATE = "gsurg.evaluate"
"""In the `meta` of a node that only mirrors another level's: the function that computes it."""
_MOST_STEPS = 5000
_DEEPEST = 150


class Inexpressible(Exception):
    """A formula cannot describe these elements."""


def can_follow(node: ir.Node) -> bool:
    return moves_data(node) or op(node) in ELEMENTWISE


class Tracer:
    """`leaf` names the elements at which a trace ends, or raises Inexpressible.

    A trace goes as far back as it can, except that it ends wherever `stop` says so and `leaf` agrees.
    """

    def __init__(
        self,
        flow: Flow,
        trace: Mapping[str, Any],
        opset: int,
        leaf: Callable[[ir.Value, Array], Term],
        stop: Callable[[ir.Value], bool],
        per_bin: bool,
    ) -> None:
        self._flow, self._trace, self._opset = flow, trace, opset
        self._leaf, self._stop, self._per_bin = leaf, stop, per_bin
        self._origins: dict[ir.Node, list[Any]] = {}
        self._steps = 0

    def term(self, value: ir.Value, index: Array, depth: int = 0) -> Term:
        """`index` numbers elements of the flattened value. Its last axis runs over bins, or over time."""
        self._steps += 1
        if value not in self._flow.signal:
            return self._constant(_flat(self._trace[name_of(value)])[index], value)
        node = value.producer()
        attempts = [lambda: self._through(node, value, index, depth + 1), lambda: self._leaf(value, index)]
        first, second = attempts[::-1] if self._stop(value) else attempts
        try:
            return first()
        except Inexpressible as error:
            try:
                return second()
            except Inexpressible:
                raise error from None

    def _through(self, node: ir.Node | None, value: ir.Value, index: Array, depth: int) -> Term:
        if node is None or any(name_of(each) not in self._trace for each in reads(node)):
            raise Inexpressible(f"it also depends on {name_of(value)!r}")
        if self._steps > _MOST_STEPS or depth > _DEEPEST:
            raise Inexpressible("it is too long a chain of operators")
        if moves_data(node):
            return self._moved(node, value, index, depth)
        if op(node) in REDUCTIONS and not self._per_bin:
            return self._reduced(node, value, index, depth)
        if op(node) not in ELEMENTWISE:
            raise Inexpressible(f"the host cannot compute the {describe_node(node)}")

        shape = self._trace[name_of(value)].shape
        terms = []
        for each in node.inputs[:1] if op(node) == "CastLike" else node.inputs:
            numbers = None if each is None else np.broadcast_to(_numbered(self._trace[name_of(each)]), shape)
            terms.append(
                None if each is None or numbers is None else self.term(each, numbers.ravel()[index], depth)
            )
        return simplify(ELEMENTWISE[op(node)](node, *terms))

    def _moved(self, node: ir.Node, value: ir.Value, index: Array, depth: int) -> Term:
        sources = _moved_inputs(node, self._flow)
        starts = np.cumsum([_FIRST_NUMBER, *(_flat(self._trace[name_of(each)]).size for each in sources)])
        if node not in self._origins:
            feeds = {each: self._trace[name_of(each)] for each in reads(node)}
            feeds |= {
                each: _numbered(feeds[each], start) for each, start in zip(sources, starts, strict=False)
            }
            try:
                own = node.meta.get(EVALUATE)
                self._origins[node] = own(feeds) if own else evaluate(node, feeds, self._opset)
            except EvaluationError as error:
                raise Inexpressible(f"gsurg cannot follow the {describe_node(node)}") from error
        origin = _flat(self._origins[node][value.index() or 0])[index].astype(np.int64)
        which = np.unique(np.searchsorted(starts, origin, side="right")) - 1
        if len(which) != 1:
            raise Inexpressible(f"the {describe_node(node)} joins elements of different kinds")
        if which[0] < 0:  # padding
            return self._constant(_flat(self._trace[name_of(value)])[index], value)
        return self.term(sources[which[0]], origin - starts[which[0]], depth)

    def _reduced(self, node: ir.Node, value: ir.Value, index: Array, depth: int) -> Term:
        source = node.inputs[0]
        assert source is not None
        operand, count = self._trace[name_of(source)], self._trace[name_of(value)].size
        each_clip = count == len(index) and (index == np.arange(count)[:, None]).all()
        if operand.size != index.size or not (each_clip or count == 1):
            raise Inexpressible(f"the {describe_node(node)} spans neither a clip nor the batch")
        whole = np.arange(operand.size).reshape(index.shape)
        return REDUCTIONS[op(node)]("clip" if count > 1 else "batch", self.term(source, whole, depth))

    def _constant(self, elements: Array, value: ir.Value) -> Term:
        elements = elements.astype(np.float64).clip(-_LARGEST, _LARGEST)
        row = elements.reshape(-1, elements.shape[-1])[0]
        if (elements == row[0]).all():
            return float(row[0])
        if self._per_bin and (elements == row).all():
            return PerBin(tuple(row.tolist()))
        raise Inexpressible(f"it uses {name_of(value)!r}, which changes over time")


_FIRST_NUMBER = 1 << 40
"""Far from any value that a Pad fills in."""
_LARGEST = float(np.finfo(np.float32).max)
"""JSON has no infinity."""


def _moved_inputs(node: ir.Node, flow: Flow) -> list[ir.Value]:
    if op(node) == "If":
        return flow.signal_inputs(node)
    values = reads(node)
    if op(node) in ("Concat", "SequenceConstruct"):
        return list(dict.fromkeys(values))
    if flow.signal_inputs(node) != values[:1]:
        raise Inexpressible(f"the {describe_node(node)} picks elements by the signal")
    return values[:1]


def _flat(value: Any) -> Array:
    return np.concatenate([item.ravel() for item in value]) if isinstance(value, list) else np.ravel(value)


def _numbered(value: Any, start: int = 0) -> Any:
    """The same shape, or sequence of shapes, with each element's number as its value."""
    if isinstance(value, list):
        starts = np.cumsum([start, *(item.size for item in value)])
        return [_numbered(item, first) for item, first in zip(value, starts, strict=False)]
    return np.arange(start, start + value.size).reshape(value.shape)
