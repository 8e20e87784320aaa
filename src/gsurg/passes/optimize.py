"""`optimize`: folds constants, merges duplicates and applies the clean-up rules."""

import onnx_ir as ir

from gsurg.passes._shared.cleanup import RULES
from gsurg.surgery.graph.onnx.graphs import inline_functions
from gsurg.surgery.graph.onnx.rewrite import rewrite
from gsurg.surgery.run.context import Context


def run(model: ir.Model, context: Context, *, max_growth_mb: float, inline: bool) -> None:
    if inline:
        inline_functions(model)
    elif model.functions:
        context.decline(
            "the model's functions", "they are kept as they are; inline=true optimizes through them"
        )
    rewrite(model, RULES, context, max_growth_mb=max_growth_mb, merge=True)
