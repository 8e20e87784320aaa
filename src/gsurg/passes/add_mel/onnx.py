"""`add-mel` on ONNX."""

from typing import Any

import onnx_ir as ir

from gsurg.passes.add_mel.plan import WHISPER_SCALING, MelPlan
from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import replace_value
from gsurg.surgery.run.context import PassContext

_FIRST_OPSET = 11  # the first in which Pad takes its amounts as an input


def run(model: ir.Model, context: PassContext, **options: Any) -> None:
    graph, builder = model.graph, Builder(model.graph)
    if builder.opset < _FIRST_OPSET:
        raise InputError(f"add-mel needs opset {_FIRST_OPSET} or later. Put set-opset:17 before it.")
    plan = MelPlan.make(context, builder.names.fresh("audio"), **options)
    place, old = next((index, v) for index, v in enumerate(graph.inputs) if v.name == plan.features.name)
    shape = ir.Shape([(plan.features.shape or ())[0], "samples"])
    audio = ir.Value(name=plan.audio, type=old.type, shape=shape)

    write, roles = builder.at_start("mel"), plan.roles
    mel = _front_end(write, audio, plan)
    mel = mel if roles.index("bands") < roles.index("frames") else write.op("Transpose", mel, perm=[0, 2, 1])
    mel = write.op("Unsqueeze", mel, axes=[roles.index(1)]) if 1 in roles else mel
    graph.inputs[place] = audio
    replace_value(old, mel)
    model.metadata_props["sample_rate"] = str(plan.settings.sample_rate)


def _front_end(write: Builder, audio: ir.Value, plan: MelPlan) -> ir.Value:
    """Write the way from [batch, samples] to [batch, bands, frames], with operators that every runtime has."""
    settings, length, floats = plan.settings, plan.length, write.floats

    x, bins, edge = write.op("Unsqueeze", audio, axes=[1]), settings.n_fft // 2 + 1, settings.n_fft // 2
    if length is not None:
        x = write.slice(write.op("Pad", x, [0, 0, 0, 0, 0, length]), 2, 0, length)
    if settings.center:
        x = write.op("Pad", x, [0, 0, edge, 0, 0, edge], mode="reflect")
    x = write.op("Conv", x, plan.kernel(), kernel_shape=[settings.n_fft], strides=[settings.hop_length])
    x = write.slice(x, 2, 0, -1) if settings.is_whisper else x
    x = write.op("Mul", x, x)
    x = write.op("Add", write.slice(x, 1, 0, bins), write.slice(x, 1, bins, 2 * bins))
    x = x if settings.power == 2 else write.op("Pow", x, floats(settings.power / 2))
    x = write.op("MatMul", floats(settings.filters()), x)
    if settings.log == "none":
        return x

    x = write.op("Log", write.op("Max", x, floats(settings.floor)))
    x = write.op("Mul", x, floats(settings.log_scale()))
    if settings.top_db is not None:
        axes = [1, 2] if settings.top_db_over == "clip" else [0, 1, 2]
        peak = write.op("ReduceMax", x, axes=axes)
        x = write.op("Max", x, write.op("Sub", peak, floats(settings.top_db)))
    if settings.is_whisper:
        x = write.op("Add", write.op("Mul", x, floats(WHISPER_SCALING[0])), floats(WHISPER_SCALING[1]))
    return x
