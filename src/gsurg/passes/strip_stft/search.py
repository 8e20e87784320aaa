"""Looks for a front end behind each input, and tells the user what it found."""

import onnx_ir as ir

from gsurg.passes._shared.inside_branch import inside
from gsurg.passes._shared.signal.flow import GraphView
from gsurg.passes._shared.signal.formulas import listed
from gsurg.passes._shared.spectral import LOGARITHM_BUDGET
from gsurg.passes.strip_stft.features import extended
from gsurg.passes.strip_stft.recording import Layers, Recording
from gsurg.passes.strip_stft.refusal import FailedAt, NoFrontEnd
from gsurg.passes.strip_stft.spectrum import FrontEnd, spectra_after
from gsurg.surgery.errors import CheckError, RunError
from gsurg.surgery.graph.onnx.graphs import op
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.run.context import PassContext


def find(view: GraphView, context: PassContext, at: str) -> tuple[ir.Value, FrontEnd]:
    """Return the audio input and its front end. Raises CheckError."""
    refusals: list[tuple[ir.Node, NoFrontEnd]] = []
    ports = context.program.signature().inputs
    names = {
        port.name
        for port in ports
        if port.type in ("float32", "int16") and port.shape != () and not port.optional
    }
    for source in [value for value in view.model.graph.inputs if value.name in names]:
        layers = Layers(view, source)
        if layers.branch is not None and not layers.by_depth:
            raise CheckError(f"all that reads {source.name!r} is {inside(layers.branch)}")
        if not (transforms := layers.transforms()):
            continue
        try:
            recording = Recording(view, context, source, layers) if layers.cuts else None
        except RunError as error:
            refusals.append((transforms[0][0], NoFrontEnd(f"it cannot be probed: {error}", FailedAt.FLOW)))
            continue
        for transform in transforms:
            try:
                if recording is None:
                    raise NoFrontEnd(
                        "no one value after it holds all that the model takes from the audio", FailedAt.FLOW
                    )
                return source, _deepest(spectra_after(transform, recording), recording, at)
            except NoFrontEnd as refusal:
                refusals.append((transform[0], refusal))
    if not refusals:
        raise CheckError(
            "the model has no spectral front end. No audio input reaches an STFT, a convolution or a product."
        )
    node, closest = max(refusals, key=lambda each: (op(each[0]) in ("STFT", "DFT"), each[1].failed_at))
    raise CheckError(
        "the model has no spectral front end that the host can run. "
        f"Closest was the {describe_node(node)}, but {closest}."
    )


def _deepest(found: list[FrontEnd], recording: Recording, at: str) -> FrontEnd:
    allowed = [each for each in found if at != "spectrum" or each.transform["filters"] is None]
    if not allowed:
        raise NoFrontEnd("its spectrum is no one value before the filters. Try at=mel", FailedAt.SPECTRUM)
    is_real = allowed[-1].transform["power"] is not None
    return extended(allowed[-1], recording) if at == "log-mel" and is_real else allowed[-1]


def record(found: FrontEnd, source: str, name: str, keep_input: bool, context: PassContext) -> None:
    """Record the host steps from the input `source` to the new one, `name`."""
    step = found.transform
    step |= {key: listed(step[key]) for key in ("window", "filters") if step[key] is not None}
    step["output"] = name
    found.steps[0]["keep_input"] = keep_input
    if found.condition:
        found.condition["output"] = step["input"] = f"{source}_conditioned"
    if found.normalize:
        found.normalize["input"] = name
    context.bridge.before += found.steps
    if step["then"] != "x" or found.normalize:
        context.budget(LOGARITHM_BUDGET)

    what = "spectrum" if step["filters"] is None else f"{len(step['filters'])} mel bands"
    what += "" if step["then"] == "x" else " and what follows"
    facts = f"n_fft {step.get('n_fft', len(step['window']))}, hop {step['hop_length']}"
    context.note(f"moved the STFT of {source!r} ({facts}), its {what} to the host")
    if others := _further_steps(found):
        context.note(f"the host also does {', '.join(others)}")
    context.note(f"the graph now takes {name!r}")
    shape = next(port.shape for port in context.program.signature().inputs if port.name == source)
    if "batch_max" in str(step["then"]) and shape and len(shape) > 1 and shape[0] != 1:
        context.note(
            "WARNING: its top_db takes the maximum over the batch, so a loud clip changes the quiet ones"
        )


def _further_steps(found: FrontEnd) -> list[str]:
    done = []
    for step in found.steps:
        if step.get("remove_dc"):
            done.append("DC removal")
        if step.get("preemphasis"):
            done.append(f"pre-emphasis of {step['preemphasis']:g}")
        if step.get("center"):
            done.append("the normalisation of each band")
        if step.get("lengths"):
            done.append(f"the masking by {step['lengths']!r}")
    if found.normalize and found.normalize["then"] != "x":
        done.append("a scale and offset for each band")
    return list(dict.fromkeys(done))
