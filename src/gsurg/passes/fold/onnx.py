"""`fold` on ONNX."""

import onnx_ir as ir

from gsurg.passes.rewrite import Editor, Replacement, RuleSet, rewrite
from gsurg.surgery.context import Context

_RULES = RuleSet()


@_RULES.at("Identity")
def alias_of_a_weight(node: ir.Node, g: Editor) -> Replacement:
    """The legacy exporter shares a weight through Identity nodes."""
    return node.inputs[0] if g.stored(node.inputs[0]) is not None else None


def run(model: ir.Model, context: Context, *, max_growth_mb: float) -> None:
    rewrite(model, _RULES, context, max_growth_mb=max_growth_mb, merge=False)
