"""`strip-stft` on ONNX."""

import numpy as np
import onnx_ir as ir

from gsurg.passes import extract
from gsurg.passes.strip_stft import LOGARITHM_BUDGET, fit
from gsurg.passes.strip_stft.study import Study
from gsurg.passes.strip_stft.transform import NoFrontEnd
from gsurg.surgery.context import PassContext
from gsurg.surgery.errors import CheckError
from gsurg.surgery.formats.onnx.graphs import values_of
from gsurg.surgery.formats.onnx.rows import describe_node


def run(model: ir.Model, context: PassContext, *, at: str) -> None:
    reasons = []
    for source in [value for value in model.graph.inputs if value.dtype == ir.DataType.FLOAT]:
        if (study := Study.of(model, context, source)) is None:
            continue
        try:
            value, step = study.deepest(at)
        except NoFrontEnd as reason:
            reasons.append(f"Closest was the {describe_node(study.transform)}, but {reason}.")
            continue
        _cut(model, context, source, value, step)
        return
    raise CheckError(
        f"the model has no spectral front end. {' '.join(reasons[:1]) or 'No input reaches an STFT or a Conv.'}"
    )


def _cut(model: ir.Model, context: PassContext, source: ir.Value, value: ir.Value, step: fit.Step) -> None:
    graph, place = model.graph, list(model.graph.inputs).index(source)
    others = [each for each in graph.inputs if each is not source]
    if value.is_graph_output():  # the front end is the whole model, and its output needs a node
        identity = ir.node("Identity", [value])
        graph.append(identity)
        result = identity.outputs[0]
        result.name, result.type, result.shape = value.name, value.type, value.shape
        value.name = f"{value.name}_features"
        graph.outputs[:] = [result if each is value else each for each in graph.outputs]
    fed = extract.keep_between(model, context, [value], list(graph.outputs))[0]
    if all(each.name != "features" for each in values_of(graph)):
        fed.name = "features"
    step |= {"output": fed.name, "keep_input": source.is_graph_input()}
    graph.inputs[:] = [*others[:place], fed, *others[place:], *[source] * step["keep_input"]]

    for key in ("window", "filters"):
        step[key] = (
            None
            if step[key] is None
            else [[float(f"{n:.9g}") for n in row] for row in np.atleast_2d(step[key])]
        )
    step["window"] = step["window"][0]
    context.bridge.before.append(step)
    if step["then"] != "x":
        context.budget(LOGARITHM_BUDGET)
    what = "spectrum" if step["filters"] is None else f"{len(step['filters'])} mel bands"
    then = "" if step["then"] == "x" else " and what follows"
    facts = f"n_fft {len(step['window'])}, hop {step['hop_length']}"
    context.note(f"moved the STFT of {source.name!r} ({facts}), its {what}{then} to the host")
    context.note(f"the graph now takes {fed.name!r}")
    if "batch_max" in str(step["then"]) and source.shape is not None and source.shape[0] != 1:
        context.note(
            "WARNING: its top_db takes the maximum over the batch, so a loud clip changes the quiet ones"
        )
