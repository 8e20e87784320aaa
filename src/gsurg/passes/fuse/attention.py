"""Rewrites `softmax(scale * Q K' + bias) V` as MultiHeadAttention.

Query heads that share a key head become further rows of that head. So the keys are never repeated, and each is
read once. That is faster than GroupQueryAttention, which also refuses a batch of several tokens on a cache.
"""

import math
from dataclasses import dataclass

import onnx_ir as ir

from gsurg.passes.fuse import scores as reading
from gsurg.passes.fuse.editing import Operand, need_float32, regroup
from gsurg.passes.fuse.heads import join_heads, reshapes_to, split_heads
from gsurg.passes.fuse.scores import Scores
from gsurg.surgery.graph.onnx.analysis.facts import Shape
from gsurg.surgery.graph.onnx.analysis.shapes import broadcast_shapes
from gsurg.surgery.graph.onnx.graphs import attribute
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES = RuleSet()


@dataclass(frozen=True)
class _Layout:
    heads: int
    """The number of key and value heads."""
    group: int
    """The number of query heads that share one key head."""
    width: int
    value_width: int


@RULES.at("MatMul")
def attention(node: ir.Node, g: Editor) -> Replacement:
    weights, is_guarded = _without_nan_guard(node.inputs[0], g)
    softmax = g.producer(weights, "Softmax")
    if softmax is None:
        between = g.producer(weights, "Cast", "Reshape")
        if between and g.producer(between.inputs[0], "Softmax"):
            need_float32(g, weights)
            raise Decline(f"a {between.op_type} lies between its softmax and its values")
        return None
    need_float32(g, weights)
    rank = len(g.shape(weights) or ())
    if rank not in (3, 4) or attribute(softmax, "axis", -1 if g.opset >= 13 else 1) not in (-1, rank - 1):
        raise Decline("its softmax is not known to be over the last of three or four axes")
    if not (is_guarded or g.private_producer(weights, "Softmax")):
        raise Decline("its attention weights are used elsewhere too")
    scores = reading.read(softmax.inputs[0], g)
    if scores is None:
        raise Decline("its scores are more than a scaled product plus masks, or are used elsewhere too")

    values = node.inputs[1]
    shapes = [g.shape(each) or () for each in (scores.queries, scores.transposed_keys, values)]
    bias = broadcast_shapes(map(g.shape, scores.masks), g.known)
    if bias is None or any(len(shape) != rank for shape in shapes):
        raise Decline("its queries, keys and values differ in rank, or a shape is unknown")
    bias = (1,) * (rank - len(bias)) + bias
    batches = [shape[0] for shape in shapes]
    if 1 in batches and any(size != 1 for size in (*batches, bias[0])):
        raise Decline("its queries, keys or values are shared across the batch")
    products = (*shapes[0][:-1], shapes[1][-1])
    if any(own == 1 and isinstance(size, int) and size > 1 for own, size in zip(products, bias, strict=True)):
        raise Decline("its mask has more heads, queries or keys than its scores")
    result = (_one_head if rank == 3 else _many_heads)(scores, values, bias, g)
    if is_guarded and not all(_is_finite(mask, g) for mask in scores.masks):
        return g.op("Where", g.op("IsNaN", result), g.floats(0), result)
    return result


def _without_nan_guard(value: Operand, g: Editor) -> tuple[Operand, bool]:
    """Look through the Where by which torch gives zeros for a row that is masked throughout."""
    where = g.private_producer(value, "Where")
    test = where and g.private_producer(where.inputs[0], "IsNaN")
    if not (where and test) or g.scalar(where.inputs[1]) != 0 or test.inputs[0] is not where.inputs[2]:
        return value, False
    weights = test.inputs[0]
    is_private = weights is not None and len(weights.uses()) == 2 and not weights.is_graph_output()
    return (weights, True) if is_private else (value, False)


def _is_finite(mask: Operand, g: Editor) -> bool:
    where = g.producer(mask, "Where")
    choices = [g.scalar(each) for each in where.inputs[1:]] if where else [None]
    return all(each is not None and math.isfinite(each) for each in choices)


def _one_head(scores: Scores, values: Operand, bias_shape: Shape, g: Editor) -> ir.Value:
    """Fuse attention on three axes, where any heads are part of the batch."""
    keys = g.op("Transpose", scores.transposed_keys, perm=[0, 2, 1])
    if (bias := _full_bias(scores, bias_shape, scores.queries, values, g)) is not None:
        bias = g.op("Unsqueeze", bias, axes=[1])
    inputs = scores.queries, keys, values, None, None, bias
    return g.op("com.microsoft::MultiHeadAttention", *inputs, num_heads=1, scale=scores.scale)


def _many_heads(scores: Scores, values: Operand, bias_shape: Shape, g: Editor) -> ir.Value:
    transpose = g.producer(scores.transposed_keys, "Transpose")
    is_plain = transpose is not None and tuple(attribute(transpose, "perm", ())) == (0, 1, 3, 2)
    keys, factor = reading.unscaled(transpose.inputs[0], g) if transpose and is_plain else (None, 1.0)
    shared = [_unrepeated(each, g) for each in (keys, values)]
    if all(shared) and len({(g.shape(each) or ())[1] for each in shared}) == 1:
        keys, values = shared
    layout = _layout(scores.queries, keys or scores.transposed_keys, values, g)

    keys = keys or g.op("Transpose", scores.transposed_keys, perm=[0, 1, 3, 2])
    keys, values = (g.op("Squeeze", x, axes=[2]) if len(g.shape(x) or ()) == 5 else x for x in (keys, values))
    heads, group = layout.heads, layout.group
    queries = join_heads(g, scores.queries, heads * group * layout.width)
    key_axis = 2
    if layout.width != layout.value_width:  # the operator takes such values only with their heads joined
        keys, key_axis = join_heads(g, keys, heads * layout.width), 1
        values = join_heads(g, values, heads * layout.value_width)
    bias = _full_bias(scores, bias_shape, queries, values, g, key_axis)
    batch, tokens = g.size(queries, 0), g.size(queries, 1)
    if group > 1:
        by_group = g.op("Reshape", queries, [0, 0, heads, group, layout.width])
        rows = g.op("Transpose", by_group, perm=[0, 3, 1, 2, 4])
        queries = regroup(g, rows, batch, g.op("Mul", tokens, [group]), heads * layout.width)
    if group > 1 and bias is not None:
        bias = _bias_by_group(bias, bias_shape, layout, g)

    inputs = queries, keys, values, None, None, bias
    result = g.op("com.microsoft::MultiHeadAttention", *inputs, num_heads=heads, scale=scores.scale * factor)
    if group > 1:
        rows = regroup(g, result, batch, group, tokens, heads, layout.value_width)
        result = g.op("Transpose", rows, perm=[0, 2, 3, 1, 4])
    return split_heads(g, result, heads * group, layout.value_width)


def _layout(queries: Operand, keys: Operand, values: Operand, g: Editor) -> _Layout:
    match [g.shape(each) for each in (queries, keys, values)]:
        case [(_, int(total), _, int(width)), (_, int(heads), *_), (_, int(same), *_, int(value_width))]:
            if heads == same and 0 < heads <= total and total % heads == 0:
                return _Layout(heads, total // heads, width, value_width)
    raise Decline("the number or the width of its heads is not fixed, or differs between keys and values")


def _unrepeated(x: Operand, g: Editor) -> Operand:
    """Return the distinct heads, if `x` repeats each in a row. They may have an axis of 1 after the heads."""
    merge = g.producer(x, "Reshape")
    repeat = g.producer(merge.inputs[0] if merge else x, "Expand", "Tile")
    match repeat and g.shape(repeat.inputs[0]), repeat and g.shape(repeat.outputs[0]):
        case (batch, int(heads), 1, tokens, width), (_, _, int(group), _, _) as repeated if merge and repeat:
            is_whole = repeated == (batch, heads, group, tokens, width)
            if is_whole and reshapes_to(merge, (batch, heads * group, tokens, width), g):
                return repeat.inputs[0]
        case (batch, 1, tokens, width), (_, int(group), _, _) as repeated if repeat and not merge:
            return repeat.inputs[0] if repeated == (batch, group, tokens, width) else None
    return None


def _full_bias(
    scores: Scores, shape: Shape, queries: Operand, values: Operand, g: Editor, key_axis: int = 1
) -> Operand:
    """Write the bias expanded over queries and keys, since the operator broadcasts only batch and heads."""
    bias = scores.write_bias()
    if bias is None:
        return None
    has_rows = shape[-2] == (g.shape(scores.queries) or ())[-2]
    rows = 1 if has_rows else g.size(queries, 1)
    columns = g.size(values, key_axis) if shape[-1] == 1 else 1
    return g.op("Expand", bias, g.sizes(*[1] * (len(shape) - 2), rows, columns))


def _bias_by_group(bias: ir.Value, shape: Shape, layout: _Layout, g: Editor) -> ir.Value:
    if shape[1] == 1:
        return g.op("Tile", bias, [1, 1, layout.group, 1])
    by_head = g.op("Expand", bias, [1, layout.heads * layout.group, 1, 1])
    batch, rows = g.size(bias, 0), g.op("Mul", g.size(bias, 2), [layout.group])
    return regroup(g, by_head, batch, layout.heads, rows, g.size(bias, 3))
