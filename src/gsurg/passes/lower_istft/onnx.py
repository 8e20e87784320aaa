"""`lower-istft` on ONNX."""

import onnx_ir as ir

from gsurg.passes._shared.istft_head.lowering import FIRST_OPSET, lower_all
from gsurg.surgery.graph.onnx.graphs import clone, inline_functions
from gsurg.surgery.run.context import PassContext


def run(model: ir.Model, context: PassContext, *, form: str) -> ir.Model:
    if model.opset_imports.get("", 0) < FIRST_OPSET:
        context.decline("the model", f"its opset is below {FIRST_OPSET}; raise it with set-opset first")
        return model
    inlined = inline_functions(clone(model)) if model.functions else model
    return inlined if lower_all(inlined, context, form) else model
