"""Folding, plus every clean-up that is right at all sizes and needs only the model's own opset."""

import onnx_ir as ir

from gsurg.passes.optimize import (
    activations,
    affine,
    casts,
    control,
    joins,
    no_ops,
    norms,
    shapes,
    slices,
    views,
)
from gsurg.surgery.graph.onnx.rewrite import RuleSet, rewrite
from gsurg.surgery.run.context import Context

# Where several rules share a root, they are tried in this order.
RULES = RuleSet(
    *(
        family.RULES
        for family in (no_ops, control, casts, shapes, views, slices, joins, norms, activations, affine)
    )
)


def run(model: ir.Model, context: Context, *, max_growth_mb: float, inline: bool) -> None:
    if inline and model.functions:
        from onnx_ir.passes.common import InlinePass

        InlinePass()(model)
    elif model.functions:
        context.decline(
            "the model's functions", "they are kept as they are; inline=true optimizes through them"
        )
    rewrite(model, RULES, context, max_growth_mb=max_growth_mb, merge=True)
