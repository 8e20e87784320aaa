"""Rules for nodes that give back their input. A constant must be exactly neutral: `x + 1e-9` is not `x`."""

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.constants import is_repeatable
from gsurg.surgery.graph.onnx.analysis.shapes import BROADCASTING, broadcast_shapes
from gsurg.surgery.graph.onnx.dead_code import is_read
from gsurg.surgery.graph.onnx.graphs import attribute
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False}


@RULES.at("Identity")
def identity(node: ir.Node, g: Editor) -> Replacement:
    return node.inputs[0]


@RULES.at("Dropout")
def inference_dropout(node: ir.Node, g: Editor) -> Replacement:
    mask_is_read = any(map(is_read, node.outputs[1:]))
    return node.inputs[0] if is_repeatable(node, g.known) and not mask_is_read else None


@RULES.at("Concat", "Max", "Mean", "Min", "Sum")
def single_operand(node: ir.Node, g: Editor) -> Replacement:
    return node.inputs[0] if len(node.inputs) == 1 else None


@RULES.at("Expand", "Split", "Tile")
def same_shape(node: ir.Node, g: Editor) -> Replacement:
    shape = g.shape(node.inputs[0])
    is_same = len(node.outputs) == 1 and shape is not None and shape == g.shape(node.outputs[0])
    return node.inputs[0] if is_same else None


@RULES.at("Pad")
def zero_width_pad(node: ir.Node, g: Editor) -> Replacement:
    pads = g.known.integers(node, "pads", 1)
    return node.inputs[0] if pads is not None and not any(pads) else None


@RULES.at(_NEUTRAL)
def neutral_operand(node: ir.Node, g: Editor) -> Replacement:
    for x, other in g.either_order(node):
        array = g.small(other)
        is_neutral = array is not None and array.size and np.all(array == _NEUTRAL[node.op_type])
        if is_neutral and g.keeps_shape(node, x):
            return x
    return None


@RULES.at("Where")
def constant_condition(node: ir.Node, g: Editor) -> Replacement:
    condition = g.small(node.inputs[0])
    if condition is None or not condition.size or condition.any() != condition.all():
        return None
    chosen = node.inputs[1 if condition.all() else 2]
    return chosen if g.keeps_shape(node, chosen) else None


@RULES.at("Where")
def negated_condition(node: ir.Node, g: Editor) -> Replacement:
    inner = g.private_producer(node.inputs[0], "Not")
    return g.op("Where", inner.inputs[0], node.inputs[2], node.inputs[1]) if inner else None


@RULES.at("Neg", "Not")
def double_negation(node: ir.Node, g: Editor) -> Replacement:
    inner = g.producer(node.inputs[0], node.op_type)
    return inner.inputs[0] if inner else None


@RULES.at("Abs", "Ceil", "Floor", "Relu", "Round")
def applied_twice(node: ir.Node, g: Editor) -> Replacement:
    return node.inputs[0] if g.producer(node.inputs[0], node.op_type) else None


@RULES.at(BROADCASTING)
def needless_broadcast(node: ir.Node, g: Editor) -> Replacement:
    """Remove an Expand or ConstantOfShape before an operator that broadcasts by itself."""
    result = g.shape(node.outputs[0])
    for index, value in enumerate(node.inputs) if result is not None else ():
        spread = g.producer(value, "Expand", "ConstantOfShape")
        if spread is None or (node.op_type in ("Max", "Mean", "Min", "Sum") and g.opset < 8):
            continue
        shapes = [g.shape(each) for each in node.inputs]
        shapes[index] = g.shape(spread.inputs[0]) if spread.op_type == "Expand" else ()
        if broadcast_shapes(shapes, g.known) == result:
            inputs = list(node.inputs)
            inputs[index] = spread.inputs[0] if spread.op_type == "Expand" else g.constant(_fill(spread))
            return g.copy(node, *inputs)
    return None


def _fill(constant_of_shape: ir.Node) -> np.ndarray:
    value = attribute(constant_of_shape, "value")
    return np.zeros((), np.float32) if value is None else np.asarray(value.numpy().reshape(()))
