"""The rules that belong to folding itself, and so to every use of the engine."""

import onnx_ir as ir

from gsurg.surgery.graph.onnx.rewrite.editor import Editor
from gsurg.surgery.graph.onnx.rewrite.rules import Replacement, RuleSet

RULES = RuleSet()


@RULES.at("Identity")
def alias_of_a_weight(node: ir.Node, g: Editor) -> Replacement:
    """The legacy exporter shares a weight through Identity nodes."""
    return node.inputs[0] if g.stored(node.inputs[0]) is not None else None


@RULES.at("CastLike")
def constant_cast_like(node: ir.Node, g: Editor) -> Replacement:
    """Only the type of its second input matters, so that need not be constant."""
    dtype = g.dtype(node.inputs[1])
    if dtype is None or g.known[node.inputs[0]].tensor is None:
        return None
    return g.op("Cast", node.inputs[0], to=int(dtype), **dict(node.attributes))
