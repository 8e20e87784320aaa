"""Counts the multiplications of a node, to tell how much of a model's work streams."""

import math

import onnx_ir as ir

from gsurg.passes.stream.examples import Examples
from gsurg.surgery.graph.onnx.graphs import attribute, operand


def multiplications(node: ir.Node, examples: Examples) -> float:
    """Count those of a layer in the first example. Any other node counts as nothing."""

    def shape(value: ir.Value | None) -> list[int]:
        return [each[0] for each in examples.dims(value)] if value else []

    if node.outputs[0] in examples.constants:
        return 0
    data, second, result = shape(operand(node, 0)), shape(operand(node, 1)), shape(node.outputs[0])
    match node.op_type:
        case "Conv" | "ConvInteger" | "QLinearConv":
            weight = shape(node.inputs[3]) if node.op_type == "QLinearConv" else second
            return math.prod(result) * math.prod(weight[1:])
        case "ConvTranspose":
            return math.prod(data) * math.prod(second[1:])
        case "MatMul" | "MatMulInteger" | "MatMulNBits" | "QLinearMatMul" | "Gemm":
            return math.prod(result) * data[0 if attribute(node, "transA") else -1]
        case "LSTM" | "GRU" | "RNN":
            return math.prod(data[:2]) * (math.prod(second) + math.prod(shape(node.inputs[2])))
        case "DFT" | "STFT":
            return math.prod(result) * math.log2(max(result))
    return 0
