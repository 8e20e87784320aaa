"""Rules for the normalisations that exporters spell out. `affine` then folds their scale and bias in."""

import itertools

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.facts import static
from gsurg.surgery.graph.onnx.analysis.shapes import reduced_axes
from gsurg.surgery.graph.onnx.analysis.sizes import Size, as_linear, at_least
from gsurg.surgery.graph.onnx.graphs import attribute, op
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES = RuleSet()
_LARGEST_SCALE = 1 << 14
"""LayerNormalization needs a scale for each element that it normalises; this many are 64 kB."""
_MOST_ANCESTORS = 2000
"""Bounds the search for each norm, so that the pass stays linear in the size of the graph."""


@RULES.at("Mul")
def multiply_by_reciprocal(node: ir.Node, g: Editor) -> Replacement:
    for x, other in g.either_order(node):
        inner = g.private_producer(other, "Reciprocal")
        if inner is not None and x is not other and g.known[other].tensor is None:
            return g.op("Div", x, inner.inputs[0])
    return None


@RULES.at("Div", "Mul")
def normalization(node: ir.Node, g: Editor) -> Replacement:
    """Match `(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)`."""
    for centered, deviation in g.either_order(node):
        sub = g.producer(centered, "Sub")
        padded = sub and g.producer(_under_the_root(deviation, node, g), "Add")
        if sub is None or padded is None or not g.keeps_shape(node, sub.inputs[0]):
            continue
        x, axes = averaged(sub.inputs[1], g)
        for variance, epsilon in g.either_order(padded) if axes and x is sub.inputs[0] else ():
            square, same_axes = averaged(variance, g)
            if axes and same_axes == axes and squared(square, g) is centered:
                return _normalize(x, axes, g.scalar(epsilon), g)
    return None


def _under_the_root(value: ir.Value | None, root: ir.Node, g: Editor) -> ir.Value | None:
    node = g.private_producer(value, "Pow", "Sqrt")
    if node is None:
        return None
    exponent = 0.5 if node.op_type == "Sqrt" else g.scalar(node.inputs[1])
    return node.inputs[0] if exponent == (0.5 if root.op_type == "Div" else -0.5) else None


def averaged(value: ir.Value | None, g: Editor) -> tuple[ir.Value | None, list[int] | None]:
    """Return `x` and the axes, counted from the front, if the value is a mean of `x` that keeps its rank."""
    node = g.producer(value, "ReduceMean")
    if node is None or (shape := g.shape(node.inputs[0])) is None or not attribute(node, "keepdims", 1):
        return None, None
    return node.inputs[0], reduced_axes(node, g.known, len(shape))


def squared(value: ir.Value | None, g: Editor) -> ir.Value | None:
    """Return `x` if the value is `x * x` or `x^2`."""
    node = g.producer(value, "Mul", "Pow")
    if node is None:
        return None
    is_square = node.inputs[0] is node.inputs[1] if node.op_type == "Mul" else g.scalar(node.inputs[1]) == 2
    return node.inputs[0] if is_square else None


def _normalize(x: ir.Value | None, axes: list[int], epsilon: float | None, g: Editor) -> Replacement:
    shape = g.shape(x) or ()
    if epsilon is None or g.dtype(x) != ir.DataType.FLOAT or axes != list(range(axes[0], len(shape))):
        return None
    normalized = static(shape[axes[0] :])
    is_fixed = len(normalized) == len(axes) and 0 < np.prod(normalized) <= _LARGEST_SCALE
    if is_fixed and g.opset >= 17:
        ones = g.floats(np.ones(normalized))
        return g.op("LayerNormalization", x, ones, axis=-len(axes), epsilon=epsilon)
    if axes[0] == 2 and isinstance(shape[1], int) and shape[1] > 0 and (not is_fixed or len(axes) > 1):
        if not all(_is_never_empty(x, size, g) for size in shape[2:]):
            raise Decline(
                "its length may be 0, where onnxruntime's InstanceNormalization crashes; set-shape can pin it"
            )
        scale, bias = (g.floats([fill] * shape[1]) for fill in (1, 0))
        return g.op("InstanceNormalization", x, scale, bias, epsilon=epsilon)
    if is_fixed:
        raise Decline(f"LayerNormalization needs opset 17, and the model has {g.opset}; set-opset raises it")
    return None


def _is_never_empty(x: ir.Value | None, size: Size, g: Editor) -> bool:
    """Tell whether a size of `x` is at least 1 whenever `x` gets computed.

    A convolution fails rather than give an empty output, so one before `x` can show that. One after it
    cannot, since the process would crash before it is reached.
    """
    if at_least(size, 1):
        return True
    nodes = [node] if x is not None and (node := x.producer()) else []
    seen = set(nodes)
    for node in itertools.islice(nodes, _MOST_ANCESTORS):
        for length in (g.shape(node.outputs[0]) or ())[2:] if op(node) in ("Conv", "ConvTranspose") else ():
            match as_linear(size, length):
                case (factor, offset) if factor > 0 and factor + offset > 0:
                    return True
        nodes += (earlier := [each for each in node.predecessors() if each not in seen])
        seen.update(earlier)
    return False
