"""`set-opset`: converts a model to another opset, up or down."""

import onnx_ir as ir

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.onnx import opsets
from gsurg.surgery.run.context import Context

_FIRST_IR_WITH_4_BITS = 10


def run(model: ir.Model, context: Context, *, version: int | None) -> ir.Model:
    if version is None:
        raise InputError("set-opset needs a number, as in set-opset:version=17.")
    was, had_functions = model.opset_imports.get(""), bool(model.functions)
    model = opsets.convert(model, version)
    if was != version:
        inlined = "; the model's functions were inlined" if had_functions else ""
        context.note(f"opset {was} is now {version}{inlined}")
    elif model.ir_version > (enough := max(opsets.ir_version_for(version), _FIRST_IR_WITH_4_BITS)):
        context.note(f"IR version {model.ir_version} is now {enough}")
        model.ir_version = enough
    return model
