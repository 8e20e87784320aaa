"""Merges projections of one tensor, such as Q, K and V or gate and up, into one product."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gsurg.passes.fuse.editing import along, only_reader, other_operand
from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.graphs import op
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES = RuleSet()
_MOST_MERGED = 4
"""If more products read one tensor, they belong to different layers, whose results would all be held at once."""


@dataclass(frozen=True)
class _Projection:
    product: ir.Node
    weight: ir.TensorProtocol
    width: int
    last: ir.Node
    """The Add of its bias, or else the product."""
    bias: Array | None


@RULES.at("MatMul")
def merged_projections(node: ir.Node, g: Editor) -> Replacement:
    x = node.inputs[0]
    if x is None or _projection(node, x, g) is None:
        return None
    pending = (each for each in x.consumers() if each.graph is node.graph and each not in g.sweep.visited)
    parts = [part for each in pending if (part := _projection(each, x, g))]
    if len(parts) < 2 or sum(op(each) == "MatMul" for each in x.consumers()) > _MOST_MERGED:
        return None
    if any(weight is not None and len(weight.uses()) > 1 for weight in (p.product.inputs[1] for p in parts)):
        raise Decline("merging it with the projections beside it would store a shared weight twice")

    weights, widths = [part.weight for part in parts], [part.width for part in parts]
    merged = ir.LazyTensor(
        lambda: ir.Tensor(np.concatenate([weight.numpy() for weight in weights], 1)),
        weights[0].dtype,
        ir.Shape([weights[0].shape.numpy()[0], sum(widths)]),
    )
    result = g.op("MatMul", x, g.constant(merged))
    if any(part.bias is not None for part in parts):
        biases = [np.zeros(part.width) if part.bias is None else part.bias for part in parts]
        result = g.op("Add", result, g.constant(np.concatenate(biases).astype(merged.dtype.numpy())))
    pieces = g.ops("Split", result, outputs=len(parts), axis=-1, split=widths)
    g.also_replaced += zip((part.last for part in parts), pieces, strict=True)
    return [None]


def _projection(node: ir.Node, x: ir.Value, g: Editor) -> _Projection | None:
    weight = g.stored(node.inputs[1]) if op(node) == "MatMul" and node.inputs[0] is x else None
    if weight is None or len(weight.shape) != 2 or weight.dtype != ir.DataType.FLOAT:
        return None
    width, add = weight.shape.numpy()[1], only_reader(g, node.outputs[0], "Add")
    rank = len(g.shape(x) or (1,))
    bias = along(g, other_operand(add, node.outputs[0]), -1, width, rank) if add else None
    return _Projection(node, weight, width, add if add and bias is not None else node, bias)
