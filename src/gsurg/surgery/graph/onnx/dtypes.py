"""Infers the element type of every value in a graph, which costs far less than inferring shapes too."""

import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import attribute, constant, op, operand, subgraphs
from gsurg.surgery.graph.onnx.schemas import output_type_rule

Types = dict[ir.Value, ir.DataType]
"""For a sequence or an optional, the type of the elements inside. A value that is missing is unknown."""

_CONTRIB_ACTIVATIONS = ("Gelu", "FastGelu", "BiasGelu", "QuickGelu")
_CONTRIB_ATTENTION = ("Attention", "MultiHeadAttention", "GroupQueryAttention", "RotaryEmbedding")
CONTRIB_TYPE_SOURCES = {"com.microsoft::GatherBlockQuantized": 2} | {
    f"com.microsoft::{name}": 0
    for name in ("MatMulNBits", "FusedMatMul", *_CONTRIB_ACTIVATIONS, *_CONTRIB_ATTENTION)
}
"""onnxruntime's operators that work in float32 and float16 alike, with the input that sets their type."""
_TYPE_SOURCES = {
    **CONTRIB_TYPE_SOURCES,
    **dict.fromkeys(("SimplifiedLayerNormalization", "com.microsoft::SkipLayerNormalization"), 0),
    **dict.fromkeys(("com.microsoft::SkipSimplifiedLayerNormalization", "Optional", "OptionalGetElement"), 0),
    **dict.fromkeys(("SequenceAt", "SequenceConstruct", "SplitToSequence", "ConcatFromSequence"), 0),
    **dict.fromkeys(("RandomNormalLike", "RandomUniformLike", "EyeLike", "Bernoulli"), 0),
    "DequantizeLinear": 1,
}
_FLOAT_BY_DEFAULT = frozenset(
    {"RandomNormal", "RandomUniform", "ConstantOfShape", "SequenceEmpty", "MelWeightMatrix"}
    | {"HannWindow", "HammingWindow", "BlackmanWindow"}
)
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def element_types(graph: ir.Graph) -> Types:
    types: Types = {}
    _infer(graph, types)
    return types


def _infer(graph: ir.Graph, types: Types) -> None:
    for value in (*graph.inputs, *graph.initializers.values()):
        dtype = value.dtype if value.const_value is None else value.const_value.dtype
        if dtype is not None:
            types[value] = dtype
    for node in graph:
        for body in subgraphs(node):
            # The last inputs of a Loop or a Scan are the last inputs of its body.
            for inner, outer in zip(reversed(body.inputs), reversed(node.inputs), strict=False):
                if outer in types:
                    types[inner] = types[outer]
            _infer(body, types)
        for index, value in enumerate(node.outputs):
            if (dtype := _output_type(node, index, types) or value.dtype) is not None:
                types[value] = dtype


def _output_type(node: ir.Node, index: int, types: Types) -> ir.DataType | None:
    kind = op(node)
    if bodies := subgraphs(node):
        results, from_end = bodies[0].outputs, len(node.outputs) - index
        return types.get(results[-from_end]) if from_end <= len(results) else None
    if (tensor := constant(node.outputs[index])) is not None:
        return tensor.dtype
    if kind == "ConstantOfShape" and (fill := attribute(node, "value")) is not None:
        return ir.DataType(fill.dtype)
    declared = (attribute(node, name) for name in TYPE_ATTRIBUTES)
    if not node.domain and (dtype := next(filter(None, declared), None)):
        return ir.DataType(dtype)
    if kind in _FLOAT_BY_DEFAULT:
        return ir.DataType.FLOAT
    rule = _TYPE_SOURCES.get(kind, None if node.domain else output_type_rule(node.op_type, index))
    if rule is None or isinstance(rule, ir.DataType):
        return rule
    source = operand(node, rule)
    return None if source is None else types.get(source)
