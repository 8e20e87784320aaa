"""Rules for RMS normalisation, and for the residual sum before a normalisation."""

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.cleanup.norms import averaged, squared
from gsurg.passes.fuse.editing import (
    Operand,
    along,
    need_float32,
    only_reader,
    other_operand,
)
from gsurg.surgery.graph.onnx.graphs import attribute, operand
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RMS, SKIP, NO_SKIP = RuleSet(), RuleSet(), RuleSet()
_RMS_NODES = 6  # the most that lie between the input of a spelled-out RMS norm and its root
_SKIP_LAYER_NORM = "com.microsoft::SkipLayerNormalization"
_SKIP_RMS = "com.microsoft::SkipSimplifiedLayerNormalization"


@RMS.at("Div", "Mul")
def rms_norm(node: ir.Node, g: Editor) -> Replacement:
    """Fuse `x / sqrt(mean(x^2) + epsilon)`, and the gain after it."""
    for x, other in g.either_order(node):
        radicand = _radicand(other, -0.5 if node.op_type == "Mul" else 0.5, g)
        if (epsilon := _epsilon(radicand, x, g)) is None or _is_centered(x, g):
            continue
        need_float32(g, x)
        shape = g.shape(x) or (None,)
        if not isinstance(width := shape[-1], int) or len(shape) < 2:
            raise Decline("it needs two or more axes, the last of a fixed size")
        scaling = only_reader(g, node.outputs[0], "Mul")
        gain = along(g, other_operand(scaling, node.outputs[0]), -1, width, len(shape)) if scaling else None
        result = _write_rms(x, g.floats(np.ones(width) if gain is None else gain), epsilon, g)
        if scaling is None or gain is None:
            return result
        g.also_replaced.append((scaling, result))
        return [None]
    return None


def _radicand(value: Operand, power: float, g: Editor) -> Operand:
    """Return `x` if the value is `x` to the given power, in any spelling."""
    node = g.producer(value, "Sqrt", "Pow", "Reciprocal", "Div")
    match node and node.op_type:
        case "Sqrt" if node and power == 0.5:
            return node.inputs[0]
        case "Pow" if node and g.scalar(node.inputs[1]) == power:
            return node.inputs[0]
        case "Reciprocal" if node:
            return _radicand(node.inputs[0], -power, g)
        case "Div" if node and g.scalar(node.inputs[0]) == 1:
            return _radicand(node.inputs[1], -power, g)
    return None


def _epsilon(radicand: Operand, x: Operand, g: Editor) -> float | None:
    padded = g.producer(radicand, "Add")
    for power, epsilon in g.either_order(padded) if padded else ():
        if squared(_averaged(power, g), g) is x and len(g.shape(epsilon) or ()) <= len(g.shape(x) or ()):
            return g.scalar(epsilon)
    return None


def _averaged(value: Operand, g: Editor) -> Operand:
    """Return `x` if the value is the mean of `x` over its last axis."""
    x, axes = averaged(value, g)
    return x if axes == [len(g.shape(x) or ()) - 1] else None


def _is_centered(x: Operand, g: Editor) -> bool:
    """Tell whether `x` has had its mean subtracted, which makes the RMS norm half of a layer norm."""
    sub = g.producer(x, "Sub")
    return sub is not None and _averaged(sub.inputs[1], g) is sub.inputs[0]


def _write_rms(x: Operand, gain: ir.Value, epsilon: float, g: Editor) -> ir.Value:
    shape = g.shape(x) or ()
    if residual := _residual(x, g):
        return _with_skip(_SKIP_RMS, residual, [gain], epsilon, g)
    if g.opset >= 23:
        return g.op("RMSNormalization", x, gain, epsilon=epsilon)
    # onnx's checker refuses onnxruntime's plain RMS norm, so this normalises x + x, with four times the epsilon.
    rows = x if len(shape) <= 3 else g.op("Flatten", x, axis=len(shape) - 1)
    result = g.op(_SKIP_RMS, rows, rows, gain, epsilon=4 * epsilon)
    return result if rows is x else g.reshape(result, g.op("Shape", x))


@SKIP.at("LayerNormalization")
def skip_layer_norm(node: ir.Node, g: Editor) -> Replacement:
    if (residual := _residual_before(node, g)) is None:
        return None
    need_float32(g, node.inputs[0])
    epsilon = attribute(node, "epsilon", 1e-5)
    return _with_skip(_SKIP_LAYER_NORM, residual, [node.inputs[1], operand(node, 2)], epsilon, g)


@NO_SKIP.at("LayerNormalization")
def residual_as_sum(node: ir.Node, g: Editor) -> Replacement:
    """Write the Add as Sum, or onnxruntime would fuse it into a SkipLayerNormalization, slower on a CPU."""
    if g.dtype(node.inputs[0]) != ir.DataType.FLOAT or (residual := _residual_before(node, g)) is None:
        return None
    g.also_replaced.append((residual, total := g.op("Sum", *residual.inputs)))
    return g.copy(node, total, *node.inputs[1:])


def _residual_before(norm: ir.Node, g: Editor) -> ir.Node | None:
    shape = g.shape(norm.inputs[0]) or ()
    is_plain = len(norm.outputs) == 1 and attribute(norm, "axis", -1) in (-1, len(shape) - 1)
    if is_plain and all(g.shape(each) == shape[-1:] for each in norm.inputs[1:] if each is not None):
        return _residual(norm.inputs[0], g)
    return None


def _residual(x: Operand, g: Editor) -> ir.Node | None:
    """Return the Add of two equal shapes that computes `x`, if it can move to where the root is."""
    add, shape = g.producer(x, "Add"), g.shape(x) or ()
    if x is None or add is None or add.graph is not g.root.graph or len(shape) != 3:
        return None
    # An Add would broadcast two different dynamic sizes, if one were 1.
    if g.shape(add.inputs[0]) != g.shape(add.inputs[1]):
        return None
    earlier = [each for each in x.consumers() if each.graph is not add.graph or each in g.sweep.visited]
    return add if all(_serves_only_the_root(each, g) for each in earlier) else None


def _serves_only_the_root(node: ir.Node, g: Editor, steps: int = _RMS_NODES) -> bool:
    if node is g.root:
        return True
    if not steps or node.graph is not g.root.graph or any(each.is_graph_output() for each in node.outputs):
        return False
    return all(_serves_only_the_root(each, g, steps - 1) for each in node.successors())


def _with_skip(op_type: str, add: ir.Node, parameters: list[Operand], epsilon: float, g: Editor) -> ir.Value:
    total = add.outputs[0]
    is_needed = total.is_graph_output() or not all(_serves_only_the_root(n, g) for n in total.consumers())
    outputs = g.ops(op_type, *add.inputs, *parameters, outputs=4 if is_needed else 1, epsilon=epsilon)
    if is_needed:
        outputs[1].name = outputs[2].name = ""
        g.also_replaced.append((add, outputs[3]))
    return outputs[0]
