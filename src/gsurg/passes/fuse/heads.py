"""Brings the views that split and join attention heads into one spelling, with known sizes.

Exporters compute these reshapes from other tensors' shapes. `optimize` must allow for a size that is 0 and so
means "copy", or is 1 and broadcasts, and thus loses track of the heads. These rules take each size literally.
"""

import onnx_ir as ir

from gsurg.passes.fuse.editing import Operand
from gsurg.surgery.graph.onnx.analysis.facts import Shape
from gsurg.surgery.graph.onnx.analysis.sizes import (
    Size,
    broadcast_members,
    divide_exactly,
    product,
)
from gsurg.surgery.graph.onnx.graphs import attribute, operand
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()
SWAP = (0, 2, 1, 3)
"""The permutation between [batch, tokens, heads, width] and [batch, heads, tokens, width]."""


def join_heads(g: Editor, x: Operand, channels: int) -> ir.Value:
    """Turn [batch, heads, tokens, width] into [batch, tokens, channels]. It cancels against an earlier split."""
    return g.op("Reshape", g.op("Transpose", x, perm=SWAP), [0, 0, channels])


def split_heads(g: Editor, x: Operand, heads: int, width: int) -> ir.Value:
    return g.op("Transpose", g.op("Reshape", x, [0, 0, heads, width]), perm=SWAP)


def alike(first: Size, second: Size) -> bool:
    """Tell whether two sizes are equal, or are broadcasts that have a size in common."""
    return bool(broadcast_members(first) & broadcast_members(second))


def reshapes_to(node: ir.Node, wanted: Shape, g: Editor) -> bool:
    """Tell whether a Reshape gives `wanted`, which has its input's element count, so one size may be unproven."""
    sizes = _asked_for(node, g)
    if sizes is None or len(sizes) != len(wanted):
        return False
    return sum(not alike(size, each) for size, each in zip(sizes, wanted, strict=True)) <= 1


def _asked_for(node: ir.Node, g: Editor) -> list[Size] | None:
    """Return a Reshape's list of sizes, with those that it copies filled in."""
    shape, entries = g.shape(node.inputs[0]), g.known.sizes(node.inputs[1])
    if shape is None or entries is None or 0 in entries[len(shape) :]:
        return None
    if 0 in entries and attribute(node, "allowzero"):
        return None
    return [shape[axis] if entry == 0 else entry for axis, entry in enumerate(entries)]


@RULES.at("Reshape")
def fixed_reshape(node: ir.Node, g: Editor) -> Replacement:
    """Make a Reshape's sizes constant, if its dynamic axes stay in place and only fixed ones are regrouped."""
    shape, sizes = g.shape(node.inputs[0]), _asked_for(node, g)
    if shape is None or sizes is None:
        return None
    pairs = enumerate(zip(shape, sizes, strict=False))
    kept = [axis for axis, (own, size) in pairs if not isinstance(own, int) and alike(own, size)]
    rest = product(own for axis, own in enumerate(shape) if axis not in kept)
    entries = [0 if axis in kept else size for axis, size in enumerate(sizes)]
    open_axes = [axis for axis, entry in enumerate(entries) if entry == -1 or not isinstance(entry, int)]
    if len(open_axes) > 1:
        return None
    for axis in open_axes:
        given = product(entry for index, entry in enumerate(entries) if index != axis and entry != 0)
        size = divide_exactly(rest, given)
        if size is None or not (isinstance(size, int) or shape[axis : axis + 1] == (size,)):
            return None
        entries[axis] = size if isinstance(size, int) else 0
    listed = g.small(node.inputs[1])
    if not rest or (listed is not None and listed.tolist() == entries):
        return None
    return g.op("Reshape", node.inputs[0], g.integers(entries))


@RULES.at("Reshape")
def transpose_through_three_axes(node: ir.Node, g: Editor) -> Replacement:
    """Transpose keys directly, where the dynamo exporter merges batch and heads around it."""
    transpose = g.producer(node.inputs[0], "Transpose")
    merge = transpose and g.producer(transpose.inputs[0], "Reshape")
    if not transpose or not merge or tuple(attribute(transpose, "perm", ())) != (0, 2, 1):
        return None
    match g.shape(merge.inputs[0]), _asked_for(merge, g), _asked_for(node, g):
        case (batch, heads, tokens, width), [_, length, last], [outer, inner, rows, columns]:
            keeps_axes = alike(heads, inner) and width == last == rows and length == columns != -1
            if keeps_axes and (alike(batch, outer) or alike(tokens, length)):
                return g.op("Transpose", merge.inputs[0], perm=[0, 1, 3, 2])
    return None


@RULES.at("Reshape")
def gemm_on_flattened_tokens(node: ir.Node, g: Editor) -> Replacement:
    """Turn GPT-2's projections, a Gemm on flattened batch and tokens, into a MatMul."""
    gemm = g.private_producer(node.inputs[0], "Gemm")
    flatten = gemm and g.producer(gemm.inputs[0], "Reshape")
    if not gemm or not flatten or any(attribute(gemm, name) for name in ("transA", "transB")):
        return None
    shape, weight, bias = g.shape(flatten.inputs[0]), g.shape(gemm.inputs[1]), operand(gemm, 2)
    if not shape or not weight or any(attribute(gemm, name, 1) != 1 for name in ("alpha", "beta")):
        return None
    if len(shape) < 3 or shape[-1] != weight[0] or not reshapes_to(node, (*shape[:-1], weight[1]), g):
        return None
    if bias is not None and g.shape(bias) != weight[1:]:
        return None
    result = g.op("MatMul", flatten.inputs[0], gemm.inputs[1])
    return result if bias is None else g.op("Add", result, bias)
