"""Rules that fold zero padding, and constant scales and shifts, into the layer beside them."""

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.cleanup.activations import find_gelu
from gsurg.passes._shared.cleanup.layers import AffineLayer, rescaled
from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.analysis.shapes import pad_amounts
from gsurg.surgery.graph.onnx.graphs import attribute, operand
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES = RuleSet()
_MOST_CHANNELS = 1 << 18  # a larger constant is not read to see whether it has one number for each channel
# A factor such as 1/32768 would push the weights out of float16's range.
_MILD_FACTORS = (1 / 16, 16)


def _values(value: ir.Value | None, g: Editor) -> Array | None:
    tensor = g.known[value].tensor
    if tensor is None or not 0 < tensor.size <= _MOST_CHANNELS:
        return None
    return tensor.numpy().astype(np.float64)


@RULES.at("Add", "Sub", "Mul", "Div")
def scale_or_shift_into_layer(node: ir.Node, g: Editor) -> Replacement:
    for value, other in g.either_order(node):
        layer = AffineLayer.before(value, g) if g.known[other].tensor is not None else None
        if layer is None or (numbers := _values(other, g)) is None:
            continue
        with np.errstate(all="ignore"):
            scale = {"Mul": numbers, "Div": 1 / numbers}.get(node.op_type)
        shift = {"Add": numbers, "Sub": -numbers}.get(node.op_type)
        return layer.followed_by(scale, shift)
    return None


@RULES.at("BatchNormalization")
def batch_norm_into_layer(node: ir.Node, g: Editor) -> Replacement:
    layer = AffineLayer.before(node.inputs[0], g)
    is_inference = len(node.outputs) == 1 and not attribute(node, "training_mode")
    if layer is None or not is_inference or not attribute(node, "spatial", 1):
        return None
    match [_values(value, g) for value in node.inputs[1:]]:
        case [np.ndarray() as gamma, np.ndarray() as beta, np.ndarray() as mean, np.ndarray() as variance]:
            with np.errstate(all="ignore"):
                scale = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
            shape = (-1, *[1] * (layer.rank - 2))
            return layer.followed_by(scale.reshape(shape), (beta - mean * scale).reshape(shape))
    return None


@RULES.at("Conv", "ConvTranspose", "Gemm", "MatMul")
def input_scale_into_layer(node: ir.Node, g: Editor) -> Replacement:
    scaling = g.private_producer(node.inputs[0], "Div", "Mul")
    if scaling is None or g.stored(node.inputs[1]) is None or g.dtype(node.inputs[1]) != ir.DataType.FLOAT:
        return None
    if find_gelu(scaling, g):
        return None  # runtimes fuse a GELU only when it is whole
    for x, other in g.either_order(scaling):
        factor = g.scalar(other)
        if factor and _MILD_FACTORS[0] <= abs(factor) <= _MILD_FACTORS[1] and g.keeps_shape(scaling, x):
            weight = rescaled(node, np.asarray(factor if scaling.op_type == "Mul" else 1 / factor), g)
            return g.copy(node, x, weight, *node.inputs[2:])
    return None


@RULES.at("Add")
def matmul_to_gemm(node: ir.Node, g: Editor) -> Replacement:
    for value, bias in g.either_order(node):
        matmul = g.private_producer(value, "MatMul")
        if matmul is None or g.dtype(value) != ir.DataType.FLOAT or not g.keeps_shape(node, value):
            continue
        if [len(g.shape(each) or ()) for each in (*matmul.inputs, bias)] == [2, 2, 1]:
            return g.op("Gemm", *matmul.inputs, bias)
    return None


@RULES.at("Conv")
def pad_into_conv(node: ir.Node, g: Editor) -> Replacement:
    pad, weight = g.private_producer(node.inputs[0], "Pad"), g.shape(node.inputs[1])
    if pad is None or weight is None or attribute(node, "auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None
    if (mode := attribute(pad, "mode", "constant")) != "constant":
        raise Decline(f"the Pad before it is in {mode} mode, and a Conv pads with zeros")
    fill = attribute(pad, "value", 0) if operand(pad, 2) is None else g.scalar(pad.inputs[2])
    amounts = pad_amounts(pad, g.known, len(weight))
    if fill != 0 or amounts is None or amounts[:2] != [(0, 0)] * 2:
        return None
    added = [pair[side] for side in (0, 1) for pair in amounts[2:]]
    if not all(isinstance(amount, int) and amount >= 0 for amount in added):
        return None
    own = (attribute(node, "pads") if attribute(node, "auto_pad") != "VALID" else None) or [0] * len(added)
    pads = [a + b for a, b in zip(added, own, strict=True)]
    return g.copy(node, pad.inputs[0], *node.inputs[1:], pads=pads, auto_pad=None)
