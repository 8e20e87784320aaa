"""`fit-xnnpack`: rewrites operators that would split an XNNPACK partition into forms that XNNPACK takes."""

import itertools
import math

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.edge_writer import EdgeWriter, is_static
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.private_api.executorch import EDGE
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext) -> ExportedProgram:
    editor = Editor(program)
    for node in list(editor.graph.nodes):
        rule = _RULES.get(nodes.op(node))
        if rule is None or not node.users or nodes.example(node.args[0]).dtype != torch.float32:
            continue
        if not is_static(node.args[0]):
            context.decline(nodes.describe_node(node), "XNNPACK takes slices and views only of a fixed size")
            continue
        for old, new in rule(node, editor).items():
            context.changed(rule.__name__.strip("_").replace("_", "-"), [old.name])
            editor.replace(old, new)
    return editor.finish()


def _split_as_slices(node: Node, editor: Editor) -> dict[Node, Node]:
    x, axis = node.args[0], nodes.arguments(node)["dim"]
    ends = list(itertools.accumulate((piece.shape[axis] for piece in nodes.example(node)), initial=0))
    axis %= nodes.example(x).ndim
    return {
        item: EdgeWriter(editor, item).slice(x, axis, *ends[item.args[1] :][:2]) for item in list(node.users)
    }


def _reduction_as_pooling(node: Node, editor: Editor) -> dict[Node, Node]:
    """Write a mean or sum over the last axes as global average pooling, which is XNNPACK's only mean."""
    x, given = node.args[0], nodes.arguments(node)
    shape = nodes.example(x).shape
    if not shape or 0 in shape or given.get("dtype"):
        return {}
    axes = sorted(axis % len(shape) for axis in given.get("dim") or range(len(shape)))
    is_pooling = nodes.op(node) == "mean" and axes == [2, 3] and len(shape) == 4 and given["keepdim"]
    if is_pooling or axes != list(range(axes[0], len(shape))):
        return {}
    write, count = EdgeWriter(editor, node), math.prod(shape[axes[0] :])
    rows = write.view(x, [1, math.prod(shape[: axes[0]]), 1, count])
    result = write.view(write.op(EDGE.mean.dim, rows, [2, 3], True), nodes.example(node).shape)
    if nodes.op(node) == "sum":
        result = write.op(EDGE.mul.Tensor, result, editor.constant(torch.tensor(float(count)), "count"))
    return {node: result}


def _repeat_as_product(node: Node, editor: Editor) -> dict[Node, Node]:
    """Write a repeat as a broadcast product with ones, which is exact. XNNPACK has no kernel that repeats."""
    x, result = node.args[0], nodes.example(node)
    shape = (1,) * (result.ndim - nodes.example(x).ndim) + tuple(nodes.example(x).shape)
    if not is_static(node) or shape == result.shape:
        return {}
    if any(own not in (1, full) for own, full in zip(shape, result.shape, strict=True)):
        return {}
    ones = torch.ones([full if own == 1 else 1 for own, full in zip(shape, result.shape, strict=True)])
    return {node: EdgeWriter(editor, node).op(EDGE.mul.Tensor, x, editor.constant(ones, "ones"))}


_RULES = {
    **dict.fromkeys(("split_copy", "split_with_sizes_copy"), _split_as_slices),
    **dict.fromkeys(("mean", "sum"), _reduction_as_pooling),
    **dict.fromkeys(("expand_copy", "repeat"), _repeat_as_product),
}
