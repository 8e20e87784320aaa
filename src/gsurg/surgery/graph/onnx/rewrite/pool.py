"""Keeps each distinct constant once, as an initializer of the main graph."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.constants import unrounded
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import (
    Names,
    capturing_subgraphs,
    constant,
    name_of,
    nested_graphs,
    redirect,
)
from gsurg.surgery.graph.onnx.tensors import FileTensor, chunks, is_weight

_PREFIX_BYTES = 4096  # one page of a file, which tells nearly all unequal weights apart


class Pool:
    def __init__(self, graph: ir.Graph, names: Names) -> None:
        self.graph, self._write = graph, Builder(graph, names)
        self._small: dict[Hashable, ir.Value] = {}

    def add(self, tensor: ir.TensorProtocol, name: str, *, name_is_free: bool = False) -> ir.Value:
        """Return the initializer with this small tensor's content, or add one. `name_is_free` keeps `name` as it is."""
        key = _content(tensor)
        if key is not None and key in self._small:
            return self._small[key]
        value = self._write.initializer(tensor, name if name_is_free else self._write.names.fresh(name))
        if key is not None:
            self._small[key] = value
        return value

    def gather(self) -> list[ir.Value]:
        """Move all constants into the pool, from subgraphs too, and return the values that they replaced."""
        for value in list(self.graph.initializers.values()):
            if (tensor := constant(value)) is not None and (key := _content(tensor)) is not None:
                redirect(value, self._small.setdefault(key, value))
        replaced = []
        for graph in nested_graphs(self.graph, capturing_subgraphs):
            is_main = graph is self.graph
            literals = [node.outputs[0] for node in graph if node.op_type == "Constant"]
            for value in literals + ([] if is_main else list(graph.initializers.values())):
                if (tensor := constant(value)) is None or value.is_graph_output():
                    continue
                redirect(value, self.add(tensor, name_of(value), name_is_free=is_main))
                replaced.append(value)
        return replaced

    def merge_weights(self, most_bytes: float) -> list[str]:
        """Merge equal weights, reading in full only those that start alike. Return their readers' names."""
        merged = []
        weights = [
            v
            for v in self.graph.initializers.values()
            if (t := constant(v)) is not None and is_weight(t) and t.nbytes <= most_bytes and v.uses()
        ]
        for same_shape in _groups(weights, lambda tensor: (tensor.dtype, tensor.shape.numpy())):
            for same_start in _groups(same_shape, _prefix):
                for first, *others in _groups(same_start, _digest):
                    for other in others:
                        merged += [name_of(output) for user in other.consumers() for output in user.outputs]
                        redirect(other, first)
        return merged


def _content(tensor: ir.TensorProtocol) -> Hashable | None:
    if is_weight(tensor) or tensor.dtype == ir.DataType.STRING:
        return None
    data = unrounded(tensor) if tensor.dtype == ir.DataType.FLOAT16 else tensor
    return tensor.dtype, tensor.shape.numpy(), data.tobytes()


def _groups(values: Iterable[ir.Value], key: Callable[[ir.TensorProtocol], Hashable]) -> list[list[ir.Value]]:
    groups = defaultdict(list)
    for value in values:
        assert value.const_value is not None
        groups[key(value.const_value)].append(value)
    return [group for group in groups.values() if len(group) > 1]


def _prefix(tensor: ir.TensorProtocol) -> bytes:
    if isinstance(tensor, FileTensor):
        return tensor.file.read(tensor.offset, min(tensor.nbytes, _PREFIX_BYTES)).tobytes()
    return bytes(next(chunks(tensor))[:_PREFIX_BYTES])


def _digest(tensor: ir.TensorProtocol) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks(tensor):
        digest.update(chunk)
    return digest.digest()
