"""`add-mel` on ONNX."""

from typing import Any

import onnx_ir as ir

from gsurg.passes.add_mel.plan import MelPlan
from gsurg.passes.add_mel.settings import DEVIATION_EPSILON, MelSettings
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
    x, bins, edge = write.op("Unsqueeze", audio, axes=[1]), settings.n_fft // 2 + 1, settings.edge
    if length is not None:
        x = write.slice(write.op("Pad", x, [0, 0, 0, 0, 0, length]), 2, 0, length)
    if settings.remove_dc and not settings.is_kaldi:
        x = write.op("Sub", x, write.op("ReduceMean", x, axes=[2]))
    if settings.preemphasis and not settings.is_kaldi:
        earlier = write.slice(write.op("Pad", x, [0, 0, 1, 0, 0, 0]), 2, 0, -1)
        x = write.op("Sub", x, write.op("Mul", earlier, floats(settings.preemphasis)))
    if edge:
        x = write.op("Pad", x, [0, 0, edge, 0, 0, edge], mode=settings.pad_mode)
    kernel = settings.kernel()
    x = write.op("Conv", x, kernel, kernel_shape=[kernel.shape[2]], strides=[settings.hop_length])
    x = write.slice(x, 2, 0, -1) if settings.drops_last_frame else x
    x = write.op("Mul", x, x)
    x = write.op("Add", write.slice(x, 1, 0, bins), write.slice(x, 1, bins, 2 * bins))
    x = x if settings.power == 2 else write.op("Pow", x, floats(settings.power / 2))
    x = write.op("MatMul", floats(settings.filters()), x)
    x = x if settings.log == "none" else _logarithm(write, x, settings)
    x = x if settings.normalize == "none" else _normalised(write, x, settings)
    x = x if settings.scale == 1 else write.op("Mul", x, floats(settings.scale))
    return x if settings.offset == 0 else write.op("Add", x, floats(settings.offset))


def _logarithm(write: Builder, x: ir.Value, settings: MelSettings) -> ir.Value:
    x = write.op("Log", write.op("Add" if settings.is_nemo else "Max", x, write.floats(settings.floor)))
    x = x if settings.log == "log" else write.op("Mul", x, write.floats(settings.log_scale()))
    if settings.top_db is None:
        return x
    peak = write.op("ReduceMax", x, axes=[1, 2] if settings.top_db_over == "clip" else [0, 1, 2])
    return write.op("Max", x, write.op("Sub", peak, write.floats(settings.top_db)))


def _normalised(write: Builder, x: ir.Value, settings: MelSettings) -> ir.Value:
    x = write.slice(x, 2, 0, -1) if settings.is_nemo else x
    # Taking the first frame off first leaves exact zeros of silence, where the mean would leave its rounding error.
    x = write.op("Sub", x, write.slice(x, 2, 0, 1))
    x = write.op("Sub", x, write.op("ReduceMean", x, axes=[2]))
    if settings.normalize == "deviation":
        count = write.op("Sub", write.op("Cast", write.size(x, 2), to=ir.DataType.FLOAT), write.floats(1))
        variance = write.op("Div", write.op("ReduceSum", write.op("Mul", x, x), axes=[2]), count)
        x = write.op("Div", x, write.op("Add", write.op("Sqrt", variance), write.floats(DEVIATION_EPSILON)))
    return write.op("Pad", x, [0, 0, 0, 0, 0, 1]) if settings.is_nemo else x
