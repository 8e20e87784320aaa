"""`fold` on ONNX."""

import onnx_ir as ir

from gsurg.surgery.graph.onnx.rewrite import RuleSet, rewrite
from gsurg.surgery.run.context import Context


def run(model: ir.Model, context: Context, *, max_growth_mb: float) -> None:
    rewrite(model, RuleSet(), context, max_growth_mb=max_growth_mb, merge=False)
