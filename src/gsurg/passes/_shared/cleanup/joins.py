"""Rules for concatenations, and for the splits and slices that take them apart again."""

import onnx_ir as ir

from gsurg.passes._shared.cleanup.slices import fixed_span
from gsurg.surgery.graph.onnx.graphs import attribute
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()
_MOST_OPERANDS = 256  # merging a long chain into ever wider nodes would take quadratic time


def _axis(node: ir.Node, g: Editor) -> int:
    """Return the node's axis, counted from the front if the rank is known."""
    axis, shape = int(attribute(node, "axis", 0)), g.shape(node.inputs[0])
    return axis % len(shape) if shape else axis


@RULES.at("Concat")
def flatten_concat(node: ir.Node, g: Editor) -> Replacement:
    """Merge inner concatenations on the same axis, and leave out inputs that are empty along it."""
    axis, operands = _axis(node, g), list[ir.Value | None]()
    for value in node.inputs:
        shape, inner = g.shape(value), g.private_producer(value, "Concat")
        if inner is not None and _axis(inner, g) == axis and len(inner.inputs) < _MOST_OPERANDS:
            operands += inner.inputs
        elif not (shape and shape[axis] == 0):
            operands.append(value)
    return g.copy(node, *operands) if operands and operands != list(node.inputs) else None


@RULES.at("Concat")
def concat_of_split(node: ir.Node, g: Editor) -> Replacement:
    split = g.producer(node.inputs[0], "Split")
    if split is None or _axis(split, g) != _axis(node, g):
        return None
    return split.inputs[0] if tuple(split.outputs) == tuple(node.inputs) else None


@RULES.at("Split")
def split_of_concat(node: ir.Node, g: Editor) -> Replacement:
    concat = g.producer(node.inputs[0], "Concat")
    if concat is None or _axis(concat, g) != _axis(node, g):
        return None
    shapes = [g.shape(value) for value in concat.inputs]
    pieces = [g.shape(value) for value in node.outputs]
    return concat.inputs if None not in shapes and shapes == pieces else None


@RULES.at("Slice")
def slice_of_concat(node: ir.Node, g: Editor) -> Replacement:
    concat = g.producer(node.inputs[0], "Concat")
    span = concat and fixed_span(node, g)
    if concat is None or not span or span[0] != _axis(concat, g):
        return None
    start = 0
    for value in concat.inputs:
        size = (g.shape(value) or ())[span[0]]
        if not isinstance(size, int):
            return None
        if size and span[1] == range(start, start + size):
            return value
        start += size
    return None
