"""Decides which large constant results are worth storing in the file.

Until then they are only known. So a large intermediate on the way to a small result costs nothing, and the
decision falls where a constant meets the rest of the graph.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.graphs import constant, name_of
from gsurg.surgery.graph.onnx.tensors import is_weight

ALWAYS_ALLOWED_BYTES = 64_000
_INDICES = (ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64)
_UNTIED = 1.5
"""Copies of a weight, in part or whole, beyond which it counts as stored twice."""


class Storing:
    def __init__(self, known: Analysis, budget_bytes: float) -> None:
        self._known, self._budget = known, budget_bytes

    def decide(self, nodes: Sequence[ir.Node]) -> Iterator[tuple[ir.Node, str | None]]:
        """Of nodes in order whose outputs are known, each that the rest needs, with any reason not to store it."""
        self._inside = set(nodes)
        self._sources: dict[ir.Node, dict[ir.Value, ir.TensorProtocol]] = {}
        for node in nodes:
            found = self._sources[node] = {}
            for value in filter(None, node.inputs):
                tensor, producer = constant(value), value.producer()
                found |= (
                    {value: tensor}
                    if tensor is not None
                    else self._sources.get(producer, {})
                    if producer
                    else {}
                )
        stored = {value: tensor for found in self._sources.values() for value, tensor in found.items()}
        self._pinned = {value for value in stored if self._is_read_outside(value)}
        self._credit = {value: tensor.nbytes for value, tensor in stored.items()}
        self._copies: Counter[ir.Value] = Counter()
        counted = {node for node in nodes if self._is_needed(node)}
        for node in counted:
            self._copies.update(self._shares(node))

        for node in reversed(nodes):
            if not self._is_needed(node):
                continue
            if node not in counted:
                self._copies.update(self._shares(node))
            reason = self._unties(node) or self._inflates(node)
            if reason is not None:
                self._inside.remove(node)
                self._pinned.update(filter(None, node.inputs))
                self._copies.subtract(self._shares(node))
            yield node, reason

    def _is_read_outside(self, value: ir.Value) -> bool:
        return value.is_graph_output() or any(user not in self._inside for user, _ in value.uses())

    def _is_needed(self, node: ir.Node) -> bool:
        return any(self._is_read_outside(value) for value in node.outputs)

    def _results(self, node: ir.Node) -> list[ir.TensorProtocol]:
        tensors = (self._known[value].tensor for value in node.outputs if self._is_read_outside(value))
        return [tensor for tensor in tensors if tensor is not None]

    def _shares(self, node: ir.Node) -> dict[ir.Value, int]:
        """How many elements of each weight the result repeats. A far larger result is no copy of it."""
        elements = sum(tensor.size for tensor in self._results(node))
        weights = {value: tensor.size for value, tensor in self._sources[node].items() if _is_learned(tensor)}
        return {value: min(elements, size) for value, size in weights.items() if elements <= 2 * size}

    def _unties(self, node: ir.Node) -> str | None:
        for weight in self._shares(node):
            if self._copies[weight] / self._sources[node][weight].size + (weight in self._pinned) > _UNTIED:
                return f"folding it would store the shared weight {name_of(weight)!r} twice"
        return None

    def _inflates(self, node: ir.Node) -> str | None:
        size = sum(tensor.nbytes for tensor in self._results(node))
        freed = [value for value in self._sources[node] if value not in self._pinned]
        growth = size - sum(self._credit[value] for value in freed)
        if size >= ALWAYS_ALLOWED_BYTES and growth > 0:
            if growth > self._budget:
                return f"folding it would add {growth / 1e6:.2f} MB, which is over max_growth_mb"
            self._budget -= growth
        for value in freed:
            spent = min(self._credit[value], size)
            self._credit[value] -= spent
            size -= spent
        return None


def _is_learned(tensor: ir.TensorProtocol) -> bool:
    """A matrix of weights, as opposed to a window or a small table of indices."""
    is_matrix = sum(size > 1 for size in tensor.shape.numpy()) >= 2 and tensor.dtype not in _INDICES
    return tensor.nbytes >= ALWAYS_ALLOWED_BYTES or (is_matrix and is_weight(tensor))
