"""`lower-stft` on ONNX."""

import onnx_ir as ir

from gsurg.passes._shared.spectral.dense_dft_rules import rules_for
from gsurg.surgery.graph.onnx.rewrite import rewrite
from gsurg.surgery.run.context import Context


def run(model: ir.Model, context: Context, *, force: bool) -> None:
    rewrite(model, rules_for(force=force), context, max_growth_mb=0, merge=False)
