"""Follows single elements back through a graph, and finds the formula that computes them.

Operators that only move data are run on element numbers instead of values. So any mix of slices, splits,
transposes and reshapes reduces to one question: which elements of an earlier value are these?
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.passes._shared.signal.flow import SignalFlow
from gsurg.passes._shared.signal.formulas import PerBin, simplify
from gsurg.passes._shared.signal.operators import ELEMENTWISE, REDUCTIONS, Term, moves_data
from gsurg.surgery.graph.onnx.evaluate import EvaluationError, evaluate
from gsurg.surgery.graph.onnx.graphs import name_of, op, reads
from gsurg.surgery.graph.onnx.rows import describe_node

EVALUATE = "gsurg.evaluate"
"""The key in a mirrored node's `meta` under which it keeps the function that computes it."""
_MOST_STEPS = 5000  # a term is a tree, so it doubles with each value that is read twice
_DEEPEST = 150  # keeps the trace within Python's recursion limit
_FIRST_NUMBER = 1 << 40  # element numbers start far above any value that a Pad fills in
_LARGEST = float(np.finfo(np.float32).max)  # replaces infinity, which a meta file cannot hold


class Inexpressible(Exception):
    """A formula cannot describe these elements."""


def can_follow(node: ir.Node) -> bool:
    return moves_data(node) or op(node) in ELEMENTWISE


@dataclass
class FormulaTracer:
    """Finds the term that computes some elements of a value, going as far back in the graph as it can."""

    flow: SignalFlow
    recorded: Mapping[str, Any]
    """The values of one run, by name."""
    leaf: Callable[[ir.Value, Array], Term]
    """Returns the variable that stands for these elements of a value, or raises Inexpressible."""
    stop: Callable[[ir.Value], bool]
    """Whether to prefer a variable for this value to going further back."""
    per_bin: bool
    """Whether the elements are a spectrum, whose constants may vary by bin. Otherwise reductions are allowed."""
    _origins: dict[ir.Node, list[Any]] = field(default_factory=dict)
    _steps: int = 0

    def term(self, value: ir.Value, index: Array, depth: int = 0) -> Term:
        """Trace the elements at `index` of the flattened value. The last axis of `index` is bins or time."""
        self._steps += 1
        if value not in self.flow.signal:
            return self._constant(_flat(self.recorded[name_of(value)])[index], value)
        node = value.producer()
        attempts = [lambda: self._through(node, value, index, depth + 1), lambda: self.leaf(value, index)]
        first, second = attempts[::-1] if self.stop(value) else attempts
        try:
            return first()
        except Inexpressible as error:
            try:
                return second()
            except Inexpressible:
                raise error from None

    def _through(self, node: ir.Node | None, value: ir.Value, index: Array, depth: int) -> Term:
        if node is None or any(name_of(each) not in self.recorded for each in reads(node)):
            raise Inexpressible(f"it also depends on {name_of(value)!r}")
        if self._steps > _MOST_STEPS or depth > _DEEPEST:
            raise Inexpressible("its chain of operators is too long for a formula")
        if moves_data(node):
            return self._moved(node, value, index, depth)
        if op(node) in REDUCTIONS and not self.per_bin:
            return self._reduced(node, value, index, depth)
        if op(node) not in ELEMENTWISE:
            raise Inexpressible(f"the host cannot compute the {describe_node(node)}")

        shape = self.recorded[name_of(value)].shape

        def operand(each: ir.Value) -> Term:
            numbers = np.broadcast_to(_numbered(self.recorded[name_of(each)]), shape)
            return self.term(each, numbers.ravel()[index], depth)

        inputs = node.inputs[:1] if op(node) == "CastLike" else node.inputs
        terms = [None if each is None else operand(each) for each in inputs]
        return simplify(ELEMENTWISE[op(node)](node, *terms))

    def _moved(self, node: ir.Node, value: ir.Value, index: Array, depth: int) -> Term:
        sources = _moved_inputs(node, self.flow)
        starts = np.cumsum([_FIRST_NUMBER, *(_flat(self.recorded[name_of(each)]).size for each in sources)])
        if node not in self._origins:
            feeds = {each: self.recorded[name_of(each)] for each in reads(node)}
            feeds |= {each: _numbered(feeds[each], starts[place]) for place, each in enumerate(sources)}
            try:
                own = node.meta.get(EVALUATE)
                self._origins[node] = own(feeds) if own else evaluate(node, feeds, self.flow.opset)
            except EvaluationError as error:
                raise Inexpressible(f"gsurg cannot follow the {describe_node(node)}") from error
        origin = _flat(self._origins[node][value.index() or 0])[index].astype(np.int64)
        which = np.unique(np.searchsorted(starts, origin, side="right")) - 1
        if len(which) != 1:
            raise Inexpressible(f"the {describe_node(node)} takes these elements from several tensors")
        if which[0] < 0:  # padding
            return self._constant(_flat(self.recorded[name_of(value)])[index], value)
        return self.term(sources[which[0]], origin - starts[which[0]], depth)

    def _reduced(self, node: ir.Node, value: ir.Value, index: Array, depth: int) -> Term:
        source = node.inputs[0]
        assert source is not None
        operand, count = self.recorded[name_of(source)], self.recorded[name_of(value)].size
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
        if self.per_bin and (elements == row).all():
            return PerBin(tuple(row.tolist()))
        raise Inexpressible(f"it uses {name_of(value)!r}, which changes over time")


def _moved_inputs(node: ir.Node, flow: SignalFlow) -> list[ir.Value]:
    if op(node) == "If":
        return flow.signal_inputs(node)
    values = reads(node)
    if op(node) in ("Concat", "SequenceConstruct"):
        return list(dict.fromkeys(values))
    if flow.signal_inputs(node) != values[:1]:
        raise Inexpressible(f"the {describe_node(node)} takes its indices from the signal")
    return values[:1]


def _flat(value: Any) -> Array:
    return np.concatenate([item.ravel() for item in value]) if isinstance(value, list) else np.ravel(value)


def _numbered(value: Any, start: int = 0) -> Any:
    """Make an array, or a list of arrays, of the same shape in which each element holds its own number."""
    if isinstance(value, list):
        starts = np.cumsum([start, *(item.size for item in value)])
        return [_numbered(item, first) for item, first in zip(value, starts, strict=False)]
    return np.arange(start, start + value.size).reshape(value.shape)
