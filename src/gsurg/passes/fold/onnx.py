"""`fold` on ONNX."""

import onnx_ir as ir

from gsurg.passes.rewrite import RuleSet, rewrite
from gsurg.surgery.context import Context


def run(model: ir.Model, context: Context, *, max_growth_mb: float) -> None:
    rewrite(model, RuleSet(), context, max_growth_mb=max_growth_mb, merge=False)
