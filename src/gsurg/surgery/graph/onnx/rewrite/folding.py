"""The rules that constant folding needs, which every use of the engine therefore gets."""

import onnx_ir as ir

from gsurg.surgery.graph.onnx.rewrite.editor import Editor
from gsurg.surgery.graph.onnx.rewrite.rules import Replacement, RuleSet

RULES = RuleSet()


@RULES.at("Identity")
def alias_of_a_weight(node: ir.Node, g: Editor) -> Replacement:
    """Remove the Identity nodes through which the legacy exporter shares a weight."""
    return node.inputs[0] if g.stored(node.inputs[0]) is not None else None


@RULES.at("CastLike")
def constant_cast_like(node: ir.Node, g: Editor) -> Replacement:
    """Turn CastLike of a constant into Cast, which can be folded."""
    return None if g.known[node.inputs[0]].tensor is None else cast_like_a_known_type(node, g)


def cast_like_a_known_type(node: ir.Node, g: Editor) -> Replacement:
    dtype = g.dtype(node.inputs[1])
    return None if dtype is None else g.op("Cast", node.inputs[0], to=int(dtype), **dict(node.attributes))
