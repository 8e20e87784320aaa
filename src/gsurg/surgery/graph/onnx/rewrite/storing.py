"""Decides which constant results are worth storing in the file.

The analysis knows these results without storing them, and only those that a non-constant node reads are judged.
So a large intermediate on the way to a small result costs nothing.
"""

from collections import Counter
from collections.abc import Sequence

import onnx_ir as ir

from gsurg.surgery.graph.growth import ALLOWANCE_BYTES, Growth
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.graphs import constant, name_of
from gsurg.surgery.graph.onnx.tensors import is_weight

_INDICES = (ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64)
_MOST_COPIES = 1.5
"""Halfway between a weight that is stored once, whole or in parts, and one that is stored twice."""


def choose_stored(nodes: Sequence[ir.Node], known: Analysis, growth: Growth) -> dict[ir.Node, str | None]:
    """Judge nodes whose outputs are constant, given in topological order.

    Returns those that the rest of the graph reads, last first, each with the reason not to store it, if any.
    """
    return growth.plan(lambda: _Chooser(nodes, known, growth).choose())


class _Chooser:
    def __init__(self, nodes: Sequence[ir.Node], known: Analysis, growth: Growth) -> None:
        self._nodes, self._known, self._growth = nodes, known, growth
        self._folding = set(nodes)
        self._sources: dict[ir.Node | None, dict[ir.Value, ir.TensorProtocol]] = {}
        """The stored constants from which each node's result is computed."""
        for node in nodes:
            found = self._sources[node] = {}
            for value in filter(None, node.inputs):
                tensor = constant(value)
                found |= self._sources.get(value.producer(), {}) if tensor is None else {value: tensor}
        stored = {value: tensor for found in self._sources.values() for value, tensor in found.items()}
        self._staying = {value for value in stored if self._is_read_outside(value)}
        self._credit = {value: tensor.nbytes for value, tensor in stored.items()}
        """The bytes that each source frees when it goes, less those that results have already claimed."""
        self._copied: Counter[ir.Value] = Counter()

    def choose(self) -> dict[ir.Node, str | None]:
        counted = set(filter(self._is_needed, self._nodes))
        for node in counted:
            self._copied.update(self._copies(node))
        reasons = {}
        # A node that is declined makes its inputs needed, so they are judged after it.
        for node in filter(self._is_needed, reversed(self._nodes)):
            if node not in counted:
                self._copied.update(self._copies(node))
            reasons[node] = self._duplicates_a_weight(node) or self._inflates(node)
            if reasons[node] is not None:
                self._folding.remove(node)
                self._staying.update(filter(None, node.inputs))
                self._copied.subtract(self._copies(node))
        return reasons

    def _is_read_outside(self, value: ir.Value) -> bool:
        return value.is_graph_output() or any(user not in self._folding for user, _ in value.uses())

    def _is_needed(self, node: ir.Node) -> bool:
        return any(map(self._is_read_outside, node.outputs))

    def _results(self, node: ir.Node) -> list[ir.TensorProtocol]:
        tensors = (self._known[value].tensor for value in node.outputs if self._is_read_outside(value))
        return [tensor for tensor in tensors if tensor is not None]

    def _copies(self, node: ir.Node) -> dict[ir.Value, int]:
        """Count the elements of each weight that the result repeats. A result over twice its size is no copy."""
        elements = sum(tensor.size for tensor in self._results(node))
        weights = {value: tensor.size for value, tensor in self._sources[node].items() if _is_learned(tensor)}
        return {value: min(elements, size) for value, size in weights.items() if elements <= 2 * size}

    def _duplicates_a_weight(self, node: ir.Node) -> str | None:
        for weight in self._copies(node):
            if (
                self._copied[weight] / self._sources[node][weight].size + (weight in self._staying)
                > _MOST_COPIES
            ):
                return f"folding it would store the shared weight {name_of(weight)!r} twice"
        return None

    def _inflates(self, node: ir.Node) -> str | None:
        size = sum(tensor.nbytes for tensor in self._results(node))
        freed = [value for value in self._sources[node] if value not in self._staying]
        if reason := self._growth.objection(size, sum(self._credit[value] for value in freed)):
            return reason
        for value in freed:
            claimed = min(self._credit[value], size)
            self._credit[value] -= claimed
            size -= claimed
        return None


def _is_learned(tensor: ir.TensorProtocol) -> bool:
    """Tell a matrix of weights from a window or a small table of indices."""
    is_matrix = sum(size > 1 for size in tensor.shape.numpy()) >= 2 and tensor.dtype not in _INDICES
    return tensor.nbytes >= ALLOWANCE_BYTES or (is_matrix and is_weight(tensor))
