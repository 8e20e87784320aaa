"""`simplify`: runs onnxsim, whose result is then checked like that of any other pass."""

import sys

import onnx_ir as ir

from gsurg.surgery.errors import CheckError, brief
from gsurg.surgery.formats.onnx import roundtrip
from gsurg.surgery.run.context import Context


def run(model: ir.Model, context: Context, *, skip: list[str] | None) -> ir.Model:
    # onnxsim imports torch wherever it is installed, which takes seconds and serves nothing here.
    hide_torch = "torch" not in sys.modules
    if hide_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import onnxsim
    finally:
        if hide_torch:
            del sys.modules["torch"]

    # onnxsim folds an input's default, after which it could no longer be fed.
    proto = ir.to_proto(model)
    inputs = {value.name for value in model.graph.inputs}
    defaults = [tensor for tensor in proto.graph.initializer if tensor.name in inputs]
    for tensor in defaults:
        proto.graph.initializer.remove(tensor)
    try:
        simplified, _ = onnxsim.simplify(proto, skipped_optimizers=skip)
    except Exception as error:
        message = f"onnxsim cannot simplify this model: {brief(error)}. Try the optimize pass."
        raise CheckError(message) from error
    simplified.graph.initializer.extend(defaults)
    result = roundtrip.adopt(simplified, model)
    # onnxsim logs its run into the model's metadata. The run folder has that.
    for key in result.metadata_props.keys() - model.metadata_props.keys():
        del result.metadata_props[key]
    return result
