"""Describes an ONNX graph, with its subgraphs, as a flow."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from gsurg.passes._shared.floats.flow import Op, Value
from gsurg.passes._shared.lossy.onnx import SPARED, is_float, label, nodes_of
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.dtypes import CONTRIB_TYPE_SOURCES, element_types
from gsurg.surgery.graph.onnx.graphs import name_of, op
from gsurg.surgery.graph.onnx.schemas import schema
from gsurg.surgery.graph.onnx.tensors import opened

FLOAT = ir.DataType.FLOAT
SHAPE_READERS = frozenset({"Shape", "Size"})
_KINDS = {
    **dict.fromkeys(("Einsum", "FusedMatMul", "MatMulNBits"), "MatMul"),
    **dict.fromkeys(("MultiHeadAttention", "GroupQueryAttention"), "Attention"),
    **dict.fromkeys(
        ("SimplifiedLayerNormalization", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
        "LayerNormalization",
    ),
    "GatherBlockQuantized": "Gather",
}
_ONLY_FLOAT32 = frozenset(
    # Their schemas allow float16, but runtimes have no such kernel, or noise and coordinates would suffer.
    {"DFT", "STFT", "GridSample", "AffineGrid", "RoiAlign", "Det", "Dropout", "BitCast", "Range"}
    | {"QuantizeLinear", "DequantizeLinear", "EyeLike", *graphs.RANDOM_OPS}
)
_COORDINATES = {"Resize": (1, 2), "Upsample": (1,), "OneHot": (0, 1)}
"""Operands that are positions or scales, and stay float32 when their node goes to half."""


class OnnxFlow:
    def __init__(self, model: ir.Model) -> None:
        self._opset = model.opset_imports.get("", 0)
        self._types = element_types(model.graph)
        self.values: dict[ir.Value, Value] = {}
        self.nodes: dict[Op, ir.Node] = {}
        self.operands: dict[Op, list[int]] = {}
        """The inputs of each node that change their type with it."""
        for node in nodes_of(model.graph):
            if op(node) != "Constant" and op(node) not in SHAPE_READERS:
                self._add(node)

    def _add(self, node: ir.Node) -> None:
        floats = [i for i, value in enumerate(node.inputs) if value is not None and self._is_float32(value)]
        operands = [index for index in floats if index not in _COORDINATES.get(op(node), ())]
        results = [value for value in node.outputs if value.name and self._is_float32(value)]
        if not (operands or results):
            return
        data = [index for index in operands if (op(node), index) != ("CastLike", 1)]
        inputs = [self._value(value) for index in data if (value := node.inputs[index]) is not None]
        if op(node) == "ConstantOfShape":
            fill = graphs.attribute(node, "value", ir.tensor(np.zeros(1, np.float32)))
            inputs = [Value(f"{name_of(results[0])}::fill", load=fill.numpy)]
        kind = self._kind(node)
        found = Op(
            label(node),
            kind,
            inputs,
            [self._value(value) for value in results],
            has_half=self._has_half(node, kind, operands),
            packs_constants=node.op_type == "MatMulNBits",
            was_spared=SPARED in node.metadata_props,
            looks_up=kind.startswith("Gather") and graphs.constant(node.inputs[1]) is None,
        )
        self.nodes[found], self.operands[found] = node, operands

    def _is_float32(self, value: ir.Value) -> bool:
        return self._types.get(value) == FLOAT

    def _value(self, value: ir.Value) -> Value:
        if value not in self.values:
            found = Value(name_of(value), is_input=value.is_graph_input(), is_output=value.is_graph_output())
            if (tensor := graphs.constant(value)) is not None:
                found.shape, found.load = tuple(tensor.shape.numpy()), partial(opened, tensor)
            self.values[value] = found
        return self.values[value]

    def _kind(self, node: ir.Node) -> str:
        if op(node) not in ("Cast", "CastLike") or node.inputs[0] is None:
            return _KINDS.get(node.op_type, node.op_type)
        source, target = self._types.get(node.inputs[0]), self._types.get(node.outputs[0])
        if source == target:
            return "Identity"
        if not is_float(target):
            return "ToInteger"
        is_count = source is not None and source.is_integer() and graphs.constant(node.inputs[0]) is None
        return "FromInteger" if is_count else "Cast"

    def _has_half(self, node: ir.Node, kind: str, operands: list[int]) -> bool:
        if op(node) in CONTRIB_TYPE_SOURCES:
            return True
        if op(node) in ("Cast", "ConstantOfShape"):
            return kind != "ToInteger"
        found = None if node.domain else schema(node.op_type, self._opset)
        is_known = all(value is None or value in self._types for value in node.inputs)
        if (
            found is None
            or not (operands and is_known)
            or op(node) in _ONLY_FLOAT32
            or graphs.subgraphs(node)
        ):
            return False
        if any(_holds_tensors(value) for value in (*node.inputs, *node.outputs)):
            return False
        given = [_formal(found.inputs, index) for index in operands]
        results = [
            _formal(found.outputs, i) for i, v in enumerate(node.outputs) if v.name and self._is_float32(v)
        ]
        follow = {formal.type_str for formal in given}
        return all("tensor(float16)" in formal.types for formal in given) and all(
            formal.type_str in follow for formal in results
        )


def _holds_tensors(value: ir.Value | None) -> bool:
    """Check whether a value is, or may be, a sequence or an optional, which Cast does not take."""
    if value is None:
        return False
    if value.type is not None:
        return not isinstance(value.type, ir.TensorType)
    maker = op(value.producer())
    return maker not in ("SequenceAt", "ConcatFromSequence") and ("Sequence" in maker or maker == "Optional")


def _formal(
    formals: Sequence[onnx.defs.OpSchema.FormalParameter], index: int
) -> onnx.defs.OpSchema.FormalParameter:
    return formals[min(index, len(formals) - 1)]
