"""Serializes a model as a small protobuf, with placeholders for its weights."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from gsurg.surgery.graph.onnx.tensors import is_weight, labels, slots


@dataclass(frozen=True)
class Skeleton:
    """Each weight is an external tensor at `#INDEX`, which onnx's checker takes to mean "in memory"."""

    proto: onnx.ModelProto
    weights: list[ir.TensorProtocol]

    @classmethod
    def of(cls, model: ir.Model) -> "Skeleton":
        held = [(tensor, replace) for tensor, replace in slots(model) if is_weight(tensor)]
        try:
            for index, (tensor, replace) in enumerate(held):
                shape, described = ir.Shape(tensor.shape.numpy()), labels(tensor)
                replace(ir.ExternalTensor(f"#{index}", None, None, tensor.dtype, shape=shape, **described))
            proto = ir.serde.serialize_model(model)
        finally:
            for tensor, replace in held:
                replace(tensor)
        _drop_initializer_types(proto.graph)
        return cls(proto, [tensor for tensor, _ in held])

    def size(self) -> int:
        return int(self.proto.ByteSize()) + sum(tensor.nbytes for tensor in self.weights)

    def copy_proto(self) -> onnx.ModelProto:
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        return proto

    def weight(self, stand_in: onnx.TensorProto) -> ir.TensorProtocol:
        return self.weights[int(stand_in.external_data[0].value[1:])]


def stand_ins(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    nodes = [*proto.graph.node, *(node for function in proto.functions for node in function.node)]
    tensors = (*proto.graph.initializer, *_tensors_inside(nodes))
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def point_at(stand_in: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    del stand_in.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        stand_in.external_data.add(key=key, value=str(value))


def proto_subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g
        elif attribute.type == onnx.AttributeProto.GRAPHS:
            yield from attribute.graphs


def _tensors_inside(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.TENSOR:
                yield attribute.t
        for graph in proto_subgraphs(node):
            yield from graph.initializer
            yield from _tensors_inside(graph.node)


def _drop_initializer_types(graph: onnx.GraphProto) -> None:
    """Remove the value_info that onnx-ir repeats for each initializer, which only takes room."""
    names = {tensor.name for tensor in graph.initializer}
    kept = [info for info in graph.value_info if info.name not in names or info.metadata_props]
    del graph.value_info[:]
    graph.value_info.extend(kept)
