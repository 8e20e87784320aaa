"""Rules that move per-channel scales and shifts off a vocoder's long tensors and into parameters."""

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.cleanup.layers import rescaled
from gsurg.passes._shared.cleanup.norms import squared
from gsurg.passes.fuse.editing import Operand, along, only_reader
from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.graphs import attribute
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

ADAPTIVE_NORM, SNAKE = RuleSet(), RuleSet()
_MILD_FREQUENCIES = (1e-4, 1e4)
"""Beyond these, weights that are divided by a Snake's frequency would leave the range of float16."""
_ONE_ROUNDING = 3e-7  # how far from 1 the product of a float32 and its stored reciprocal may be


@ADAPTIVE_NORM.at("Add", "Mul")
def style_into_instance_norm(node: ir.Node, g: Editor) -> Replacement:
    """Fold an AdaIN style into the norm, whose scale and bias are inputs and so may be computed."""
    for normalized, style in g.either_order(node):
        norm, shape = g.private_producer(normalized, "InstanceNormalization"), g.shape(normalized)
        given = g.shape(style)
        if norm is None or shape is None or given is None or len(given) > len(shape) or style is normalized:
            continue
        batch, channels, *rest = (1,) * (len(shape) - len(given)) + given
        if channels != shape[1] or any(size != 1 for size in rest):
            continue
        if batch != 1:
            raise Decline(
                "its style differs across the batch, and a norm has one scale; set-shape can pin it to 1"
            )
        x, scale, bias = norm.inputs
        numbers = g.op("Reshape", style, [-1])
        scale = g.op("Mul", scale, numbers) if node.op_type == "Mul" else scale
        return g.copy(norm, x, scale, g.op(node.op_type, bias, numbers))
    return None


@SNAKE.at("Add")
def snake(node: ir.Node, g: Editor) -> Replacement:
    """Rewrite Snake, `x + b sin(a x)^2`, as `(u + a b sin(u)^2) / a` with `u = a x`.

    The layers on both sides absorb `a` and `1/a`, and `a b` is often 1.
    """
    for x, bump in g.either_order(node):
        shape = g.shape(x) or ()
        if len(shape) < 3 or not isinstance(shape[1], int) or g.dtype(x) != ir.DataType.FLOAT:
            continue
        square, height = _scaled(bump, shape[1], len(shape), g)
        sine = g.producer(squared(square, g), "Sin")
        source, frequency = _scaled(sine.inputs[0], shape[1], len(shape), g) if sine else (None, None)
        if sine is None or source is not x or height is None or frequency is None:
            continue
        wave = sine.outputs[0]
        is_unit = np.allclose(frequency * height, 1, rtol=_ONE_ROUNDING, atol=0)
        can_move = _is_foldable(only_reader(g, node.outputs[0], "Conv", "ConvTranspose"), node.outputs[0], g)
        if is_unit and can_move and _are_mild(frequency):
            total = g.op("Add", sine.inputs[0], g.op("Mul", wave, wave))
            return g.op("Mul", total, g.floats(1 / frequency))
        if g.private_producer(square, "Pow"):  # which is slower than a product
            return g.op("Add", x, g.op("Mul", g.op("Mul", wave, wave), g.floats(height)))
    return None


def _are_mild(factors: Array) -> bool:
    return bool(_MILD_FREQUENCIES[0] <= abs(factors).min() and abs(factors).max() <= _MILD_FREQUENCIES[1])


def _scaled(value: Operand, channels: int, rank: int, g: Editor) -> tuple[Operand, Array | None]:
    """Split the value into a tensor and a constant factor for each channel, in a shape that broadcasts."""
    node = g.private_producer(value, "Mul", "Div")
    for x, other in g.either_order(node) if node else ():
        if node and (numbers := along(g, other, 1, channels, rank)) is not None and numbers.all():
            numbers = numbers.astype(np.float64).reshape(-1, *[1] * (rank - 2))
            return x, numbers if node.op_type == "Mul" else 1 / numbers
    return value, None


def _is_foldable(layer: ir.Node | None, x: Operand, g: Editor) -> bool:
    if layer is None or layer.inputs[0] is not x or attribute(layer, "group", 1) != 1:
        return False
    weight = layer.inputs[1]
    return weight is not None and g.stored(weight) is not None and len(weight.uses()) == 1


@SNAKE.at("Conv", "ConvTranspose")
def channel_scale_into_convolution(node: ir.Node, g: Editor) -> Replacement:
    shape = g.shape(node.inputs[0]) or ()
    if len(shape) < 3 or not isinstance(shape[1], int) or not _is_foldable(node, node.inputs[0], g):
        return None
    x, factors = _scaled(node.inputs[0], shape[1], len(shape), g)
    if factors is None or not _are_mild(factors) or g.shape(x) != shape or g.dtype(x) != ir.DataType.FLOAT:
        return None
    weight = rescaled(node, factors if node.op_type == "Conv" else factors[:, None], g)
    return g.copy(node, x, weight, *node.inputs[2:])
