"""Rules that improve the form in which a MultiHeadAttention gets its keys, values and bias."""

import onnx_ir as ir

from gsurg.passes.fuse.editing import Operand
from gsurg.passes.fuse.heads import alike, join_heads
from gsurg.surgery.graph.onnx.graphs import attribute, operand
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES, FOR_WEBGPU = RuleSet(), RuleSet()
_FUSED = "com.microsoft::MultiHeadAttention"
_BIAS = 5


@RULES.at(_FUSED)
def keys_as_projected(node: ir.Node, g: Editor) -> Replacement:
    """Let the operator itself split new keys and values into heads, and append them to a cache."""
    pair = [operand(node, index) for index in (1, 2)]
    if len(node.inputs) > _BIAS + 1 or len(node.outputs) > 1 or operand(node, 3) is not None:
        return None
    if attribute(node, "unidirectional"):  # then a cache would move the diagonal
        return None
    joins = [join for each in pair if (join := _cache_update(each, node, g))]
    if len(joins) == 2 and joins[0] is not joins[1]:
        pair = [join.inputs[1] for join in joins]
    else:
        joins = []
        if not all(g.producer(each, "Transpose", "Reshape") for each in pair):
            return None
    match [g.shape(each) for each in pair]:
        case [(_, int(heads), _, int(width)), (_, _, _, int(value_width))]:
            new = join_heads(g, pair[0], heads * width), join_heads(g, pair[1], heads * value_width)
        case _:
            return None
    inputs = node.inputs[0], *new, None, operand(node, 4), operand(node, _BIAS), *(j.inputs[0] for j in joins)
    result, *presents = g.ops(_FUSED, *inputs, outputs=1 + len(joins), **dict(node.attributes))
    g.also_replaced += zip(joins, presents, strict=True)
    return result


def _cache_update(value: Operand, reader: ir.Node, g: Editor) -> ir.Node | None:
    """Return the Concat of past and new tokens that computes `value`, if only `reader` needs it."""
    join = g.producer(value, "Concat")
    if value is None or join is None or join.graph is not reader.graph or len(join.inputs) != 2:
        return None
    is_split = g.producer(join.inputs[1], "Transpose", "Reshape", "Unsqueeze") is not None
    return join if is_split and attribute(join, "axis") in (2, -2) and len(value.uses()) == 1 else None


@FOR_WEBGPU.at(_FUSED)
def bias_for_every_head(node: ir.Node, g: Editor) -> Replacement:
    """Expand the bias over batch and heads, since onnxruntime-web's kernel broadcasts nothing."""
    queries, bias, heads = node.inputs[0], operand(node, _BIAS), attribute(node, "num_heads")
    shape, batch = g.shape(bias), (g.shape(queries) or ())[:1]
    if not shape or not batch or (shape[1] == heads and alike(shape[0], batch[0])):
        return None
    inputs = list(node.inputs)
    inputs[_BIAS] = g.op("Expand", bias, g.sizes(g.size(queries, 0), heads, 1, 1))
    return g.ops(_FUSED, *inputs, outputs=len(node.outputs), **dict(node.attributes))
