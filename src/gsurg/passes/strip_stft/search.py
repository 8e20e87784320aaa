"""Looks for a front end behind each input, and tells the user what it found."""

import onnx_ir as ir

from gsurg.host.steps import Step
from gsurg.passes._shared.signal.flow import GraphView
from gsurg.passes._shared.signal.formulas import listed
from gsurg.passes._shared.spectral import LOGARITHM_BUDGET
from gsurg.passes.strip_stft.probe import probe_behind
from gsurg.passes.strip_stft.transform import NoFrontEnd
from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.run.context import PassContext


def find(view: GraphView, context: PassContext, at: str) -> tuple[ir.Value, ir.Value, Step]:
    """Return the audio input, the value to cut at, and the host step between them. Raises CheckError."""
    reason = "No input reaches an STFT or a convolution."
    floats = {port.name for port in context.program.signature().inputs if port.type == "float32"}
    for source in [value for value in view.model.graph.inputs if value.name in floats]:
        if (probe := probe_behind(source, view, context)) is not None:
            try:
                return source, *probe.deepest(at)
            except NoFrontEnd as refusal:
                reason = f"Closest was the {describe_node(probe.transform)}, but {refusal}."
    raise CheckError(f"the model has no spectral front end. {reason}")


def record(step: Step, context: PassContext) -> None:
    for key in ("window", "filters"):
        if step[key] is not None:
            step[key] = listed(step[key])
    context.bridge.before.append(step)
    if step["then"] != "x":
        context.budget(LOGARITHM_BUDGET)

    what = "spectrum" if step["filters"] is None else f"{len(step['filters'])} mel bands"
    what += "" if step["then"] == "x" else " and what follows"
    facts = f"n_fft {len(step['window'])}, hop {step['hop_length']}"
    context.note(f"moved the STFT of {step['input']!r} ({facts}), its {what} to the host")
    context.note(f"the graph now takes {step['output']!r}")
    shape = next(port.shape for port in context.program.signature().inputs if port.name == step["input"])
    if "batch_max" in str(step["then"]) and shape and len(shape) > 1 and shape[0] != 1:
        context.note(
            "WARNING: its top_db takes the maximum over the batch, so a loud clip changes the quiet ones"
        )
