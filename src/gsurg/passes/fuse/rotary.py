"""Rewrites `x * cos + rotate_half(x) * sin` as RotaryEmbedding.

The operator looks its angles up in tables. It gets the cosines and sines that the graph computes, one row for
each token, so every way of scaling positions keeps working and no longest sequence is built in.
"""

import numpy as np
import onnx_ir as ir

from gsurg.passes.fuse.editing import Operand, need_float32, regroup
from gsurg.passes.fuse.heads import join_heads, split_heads
from gsurg.surgery.graph.onnx.analysis import slices
from gsurg.surgery.graph.onnx.analysis.shapes import UNARY
from gsurg.surgery.graph.onnx.graphs import attribute, op
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES = RuleSet()
_KEEPS_ROWS = ("Expand", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze")
"""These leave the last axis alone if they leave its size alone, and do not work along it."""


@RULES.at("Add")
def rotary_embedding(node: ir.Node, g: Editor) -> Replacement:
    for first, second in g.either_order(node):
        straight, turned = g.private_producer(first, "Mul"), g.private_producer(second, "Mul")
        if straight is None or turned is None:
            return None
        for x, cos in g.either_order(straight):
            for rotated, sin in g.either_order(turned):
                if _is_rotated_half(rotated, x, g):
                    return _rotate(x, cos, sin, g)
    return None


def _is_rotated_half(value: Operand, x: Operand, g: Editor) -> bool:
    join, shape = g.producer(value, "Concat"), g.shape(x)
    if not join or not shape or len(join.inputs) != 2 or attribute(join, "axis") not in (-1, len(shape) - 1):
        return False
    negation = g.producer(join.inputs[0], "Neg")
    return negation is not None and _half(join.inputs[1], x, g) == 0 and _half(negation.inputs[0], x, g) == 1


def _half(value: Operand, x: Operand, g: Editor) -> int | None:
    """Return 0 or 1 if the value is the first or the second half of the last axis of `x`."""
    node, shape = g.producer(value, "Slice", "Split"), g.shape(x) or (0,)
    width = shape[-1]
    if not (node and value) or node.inputs[0] is not x or not isinstance(width, int) or width % 2:
        return None
    if g.shape(value) != (*shape[:-1], width // 2):
        return None
    if node.op_type == "Split":
        return value.index() if len(node.outputs) == 2 else None
    match list((slices.cuts(node, g.known) or {}).values()):
        case [slices.Cut(int(start), _, 1)]:
            return {0: 0, width // 2: 1}.get(start % width)
    return None


def _rotate(x: Operand, cos: Operand, sin: Operand, g: Editor) -> ir.Value:
    need_float32(g, x)
    shape, table = g.shape(x) or (), g.shape(cos)
    if len(shape) != 4 or not table or len(table) > 4 or table != g.shape(sin) or table[-1] != shape[-1]:
        raise Decline("it does not turn a tensor of four axes by cosines and sines of one shape")
    table = (1,) * (4 - len(table)) + table
    # The heads are the axis along which the angles stay the same.
    axis = next((each for each in (1, 2) if table[each] == 1 and isinstance(shape[each], int)), 0)
    heads, width, tokens = shape[axis], shape[3], 3 - axis
    if not axis or not isinstance(heads, int) or not isinstance(width, int):
        raise Decline("its angles differ between heads, or the number of heads is not fixed")
    if any(shape[each] == 1 and table[each] != 1 for each in (0, tokens)):
        raise Decline("its angles have a larger shape than what they turn")
    if not (_has_equal_halves(cos, g) and _has_equal_halves(sin, g)):
        raise Decline("the two halves of each head are not known to turn by the same angles")

    joined = join_heads(g, x, heads * width) if axis == 1 else g.op("Reshape", x, [0, 0, heads * width])
    batch, length = g.size(joined, 0), g.size(joined, 1)
    full = g.sizes(batch, *((1, length) if axis == 1 else (length, 1)), 1)
    tables = []
    for each in (cos, sin):
        angles = g.op("Flatten", g.op("Expand", g.slice(each, -1, 0, width // 2), full), axis=3)
        # The operator wants as many rows as there are tokens, even for an empty batch.
        tables.append(g.op("Pad", angles, g.sizes(0, 0, length, 0)))
    count = g.op("Squeeze", g.op("Mul", batch, length), axes=[0])
    rows = regroup(g, g.op("Range", g.integers(0), count, g.integers(1)), batch, length)
    result = g.op("com.microsoft::RotaryEmbedding", joined, rows, *tables, num_heads=heads)
    if axis == 1:
        return split_heads(g, result, heads, width)
    return g.op("Reshape", result, [0, 0, heads, width])


def _has_equal_halves(value: Operand, g: Editor) -> bool:
    if (array := g.known[value].array) is not None:
        return array.ndim > 0 and np.array_equal(array, np.roll(array, array.shape[-1] // 2, -1))
    node, shape = value and value.producer(), g.shape(value)
    if not node or not shape:
        return False
    source = node.inputs[0]
    if op(node) == "Concat":
        is_last = attribute(node, "axis") in (-1, len(shape) - 1)
        return is_last and len(node.inputs) == 2 and source is node.inputs[1]
    if op(node) in ("Mul", "Div"):
        varying = [each for each in node.inputs if (g.shape(each) or (1,))[-1] != 1 or g.shape(each) is None]
        return all(_has_equal_halves(each, g) for each in varying)
    if op(node) in _KEEPS_ROWS:
        before = g.shape(source) or ()
        worked_on = _worked_on(node, g)
        if before[-1:] != shape[-1:] or worked_on is None or {-1, len(before) - 1} & worked_on:
            return False
    return op(node) in (*UNARY, *_KEEPS_ROWS) and _has_equal_halves(source, g)


def _worked_on(node: ir.Node, g: Editor) -> set[int] | None:
    if node.op_type == "Slice":
        cuts = slices.cuts(node, g.known)
        return None if cuts is None else set(cuts)
    return {attribute(node, "axis", 0)} if node.op_type == "Gather" else set()
