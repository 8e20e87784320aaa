"""The `int8` pass on ONNX models."""

from typing import Any

import onnx_ir as ir

from gsurg.passes._shared import cleanup
from gsurg.passes._shared.convolutions import winograd
from gsurg.passes._shared.convolutions.upsampling import as_convolution
from gsurg.passes._shared.lossy.filters import classify_kernel
from gsurg.passes._shared.lossy.keep import select
from gsurg.passes._shared.lossy.onnx import inline_products, label, nodes_of
from gsurg.passes.int8.choose import quantize
from gsurg.passes.int8.form import Form, Int8Options
from gsurg.passes.int8.onnx_find import find
from gsurg.passes.int8.onnx_operators import OperatorForm
from gsurg.passes.int8.onnx_qdq import QdqForm
from gsurg.surgery.errors import CheckError, InputError
from gsurg.surgery.graph.onnx import graphs, opsets
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet, rewrite
from gsurg.surgery.run.context import Context, PassContext

_FORM_FOR_TARGET = {"webgpu": "weights", "openvino": "qdq", "tensorrt": "qdq", "qnn": "qdq"}
"""WebGPU has no integer convolution."""
_OPSET_FOR_BITS = {8: 13, 16: 21}
"""The first in which QuantizeLinear has a scale for each channel, and the first in which it has 16 bits."""
_FEWEST_ELEMENTS = 2048
"""A smaller weight saves about as many bytes as the nodes that restore it take."""


def run(model: ir.Model, context: PassContext, **options: Any) -> ir.Model | None:
    request = Int8Options.of(options)
    name = _FORM_FOR_TARGET.get(context.target or "", "operators") if request.form == "auto" else request.form
    if request.activations != 8 and (name != "qdq" or context.target == "tensorrt"):
        cause = (
            "TensorRT has no 16-bit integers. Leave it out"
            if name == "qdq"
            else "only form=qdq has it. Add that"
        )
        raise InputError(f"int8, option activations={request.activations}: {cause}.")
    if name == "operators" and not context.sampler.given_feeds(context.program):
        name = "weights"

    notes = _prepare(model := graphs.clone(model), request, name)
    program = context.program.succeeded_by(model)
    matrices = find(model.graph, context, request.keep, 0 if name == "qdq" else _FEWEST_ELEMENTS)
    form: Form = (
        QdqForm(program, matrices, context, request)
        if name == "qdq"
        else OperatorForm(program, matrices, context, name)
    )
    result = quantize(form, context, request)
    if result is None:
        return None
    context.notes[:0] = notes
    quantized: ir.Model = result.model
    return quantized


def _prepare(model: ir.Model, request: Int8Options, form: str) -> list[str]:
    """Fold what hides a weight, and give each convolution the plain form that an integer kernel takes.

    Return what the user should know, if the model is then used.
    """
    notes = ["inlined the local functions, since they hold matrix products"] if inline_products(model) else []
    was, needed = model.opset_imports.get("", 0), _OPSET_FOR_BITS[request.activations]
    if form != "weights" and was < needed:
        try:
            opsets.convert(model, needed)
        except CheckError as error:
            raise CheckError(f"{error} form=weights needs no other opset.") from error
        notes.append(f"opset {was} is now {needed}, for QuantizeLinear; form=weights keeps it")

    kept = select(request.keep, [label(node) for node in nodes_of(model.graph)])
    rules = RuleSet(winograd.UNDO, cleanup.RULES)

    @rules.at("ConvTranspose")
    def polyphase(node: ir.Node, g: Editor) -> Replacement:
        weight = g.stored(node.inputs[1])
        if form != "operators" or weight is None or label(node) in kept:
            return None
        return (
            as_convolution(node, g, only_whole=True) if classify_kernel(weight.numpy()) == "learned" else None
        )

    rewrite(model, rules, Context(), max_growth_mb=0, merge=False)
    return notes
