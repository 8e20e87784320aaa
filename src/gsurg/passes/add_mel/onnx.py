"""`add-mel` on ONNX."""

from functools import partial
from typing import Any

import onnx_ir as ir

from gsurg.passes.add_mel.plan import WHISPER_SCALING, Plan
from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.onnx.builder import Builder, Writer
from gsurg.surgery.run.context import PassContext

_FIRST_OPSET = 11


def run(model: ir.Model, context: PassContext, **options: Any) -> None:
    graph, builder = model.graph, Builder(model)
    if builder.opset < _FIRST_OPSET:
        raise InputError(f"add-mel needs opset {_FIRST_OPSET} or later. Put set-opset:17 before it.")
    plan = Plan.make(context, builder.names.fresh("audio"), **options)
    place, old = next((index, v) for index, v in enumerate(graph.inputs) if v.name == plan.features.name)
    audio = ir.Value(
        name=plan.audio, type=old.type, shape=ir.Shape([(plan.features.shape or ())[0], "samples"])
    )

    anchor = ir.node("Identity", [None], name=builder.names.fresh("/mel/Identity"))
    anchor.outputs[0].name = builder.names.fresh("mel")
    graph.insert_before(graph[0], anchor)
    write, roles = builder.before(anchor), plan.roles
    mel = _front_end(write, audio, plan, builder.opset)
    mel = mel if roles.index("bands") < roles.index("frames") else write.op("Transpose", mel, perm=[0, 2, 1])
    mel = write.unsqueeze(mel, [roles.index(1)]) if 1 in roles else mel
    write.replace_anchor([mel])
    graph.inputs[place] = audio
    old.replace_all_uses_with(mel, replace_graph_outputs=True)
    mel.name, mel.type, mel.shape = old.name, old.type, old.shape
    model.metadata_props["sample_rate"] = str(plan.settings.sample_rate)


def _front_end(write: Writer, audio: ir.Value, plan: Plan, opset: int) -> ir.Value:
    """[batch, samples] to [batch, bands, frames], from operators that every runtime has."""
    settings, length = plan.settings, plan.length
    floats, integers = (
        partial(write.constant, dtype=dtype) for dtype in (ir.DataType.FLOAT, ir.DataType.INT64)
    )

    x, bins, edge = write.unsqueeze(audio, [1]), settings.n_fft // 2 + 1, settings.n_fft // 2
    if length is not None:
        x = write.slice(write.op("Pad", x, integers([0, 0, 0, 0, 0, length])), 2, 0, length)
    if settings.center:
        x = write.op("Pad", x, integers([0, 0, edge, 0, 0, edge]), mode="reflect")
    x = write.op(
        "Conv", x, floats(plan.kernel()), kernel_shape=[settings.n_fft], strides=[settings.hop_length]
    )
    x = write.slice(x, 2, 0, -1) if settings.is_whisper else x
    x = write.op("Mul", x, x)
    x = write.op("Add", write.slice(x, 1, 0, bins), write.slice(x, 1, bins, 2 * bins))
    x = x if settings.power == 2 else write.op("Pow", x, floats(settings.power / 2))
    x = write.op("MatMul", floats(settings.filters()), x)
    if settings.log == "none":
        return x

    x = write.op(
        "Mul", write.op("Log", write.op("Max", x, floats(settings.floor))), floats(settings.log_scale())
    )
    if settings.top_db is not None:
        axes = [1, 2] if settings.top_db_over == "clip" else [0, 1, 2]
        peak = write.op("ReduceMax", x, axes=axes) if opset < 18 else write.op("ReduceMax", x, integers(axes))
        x = write.op("Max", x, write.op("Sub", peak, floats(settings.top_db)))
    if settings.is_whisper:
        x = write.op("Add", write.op("Mul", x, floats(WHISPER_SCALING[0])), floats(WHISPER_SCALING[1]))
    return x
