"""`add-mel` on ONNX. It is checked against the old graph on features that NumPy computes with an FFT."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host import features
from gsurg.passes.add_mel.settings import Settings
from gsurg.passes.lower_stft import basis
from gsurg.passes.strip_stft import LOGARITHM_BUDGET
from gsurg.surgery.context import PassContext
from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.formats.onnx.builder import Builder, Writer
from gsurg.surgery.formats.onnx.graphs import name_of
from gsurg.surgery.formats.onnx.rows import port

_FIRST_OPSET = 11
_WHISPER_SCALING = 1 / 40, 1.0  # (log10 + 4) / 4, in decibels


def run(
    model: ir.Model,
    context: PassContext,
    *,
    preset: str | None,
    input: str | None,
    n_mels: int | None,
    **given: Any,
) -> None:
    graph, opset = model.graph, model.opset_imports.get("", 0)
    if opset < _FIRST_OPSET:
        raise InputError(f"add-mel needs opset {_FIRST_OPSET} or later. Put set-opset:17 before it.")
    old = _features(graph, input)
    roles, n_mels = _layout(old, n_mels)
    if preset is None and (rate := model.metadata_props.get("sample_rate", "")).isdecimal():
        given["sample_rate"] = given["sample_rate"] or int(rate)
    settings = Settings.of(preset, n_mels, given)
    dims = dict(zip(roles, old.shape or (), strict=True))
    length = settings.samples_for(dims["frames"]) if isinstance(dims["frames"], int) else None

    builder = Builder(model)
    audio = ir.Value(
        name=builder.names.fresh("audio"), type=old.type, shape=ir.Shape([dims["batch"], "samples"])
    )
    anchor = ir.node("Identity", [None], name=builder.names.fresh("/mel/Identity"))
    anchor.outputs[0].name = builder.names.fresh("mel")
    graph.insert_before(graph[0], anchor)
    write = builder.before(anchor)
    mel = _front_end(write, audio, settings, length, opset)
    mel = mel if roles.index("bands") < roles.index("frames") else write.op("Transpose", mel, perm=[0, 2, 1])
    mel = write.unsqueeze(mel, [roles.index(1)]) if 1 in roles else mel
    write.replace_anchor([mel])
    graph.inputs[list(graph.inputs).index(old)] = audio
    old.replace_all_uses_with(mel, replace_graph_outputs=True)
    mel.name, mel.type, mel.shape = old.name, old.type, old.shape
    model.metadata_props["sample_rate"] = str(settings.sample_rate)

    context.bridge.adapt = partial(
        features.stft, _as_step(settings, name_of(audio), name_of(old), roles, length)
    )
    if settings.log != "none":
        context.budget(LOGARITHM_BUDGET)
    context.changed("add-mel", [name_of(old)])
    fitted = "" if length is None else f", padded or cut to {length:,} samples"
    facts = f"n_fft {settings.n_fft}, hop {settings.hop_length}, {n_mels} mels"
    context.note(f"{audio.name!r} at {settings.sample_rate} Hz{fitted} now feeds {old.name!r}: {facts}")
    if settings.top_db is not None and settings.top_db_over == "batch":
        context.note("top_db is taken over the batch, so a loud clip changes the quiet ones beside it")


def _features(graph: ir.Graph, name: str | None) -> ir.Value:
    fit = {
        name_of(v): v
        for v in graph.inputs
        if v.dtype == ir.DataType.FLOAT and len(v.shape or ()) in (3, 4) and v.uses()
    }
    if name in fit or (name is None and len(fit) == 1):
        return fit[name or next(iter(fit))]
    raise InputError(
        f"add-mel: name a float32 input with batch, bands and frames by input=. {suggest(name or '', fit)}"
    )


def _layout(value: ir.Value, n_mels: int | None) -> tuple[list[str | int], int]:
    """Which axis holds the bands: the one with n_mels, or the only fixed one, or the smaller of two."""
    shape = list(value.shape or ())
    single = [axis for axis in range(1, len(shape)) if shape[axis] == 1][: len(shape) - 3]
    axes = [axis for axis in range(1, len(shape)) if axis not in single]
    fixed = [(size, axis) for axis in axes if isinstance(size := shape[axis], int) and n_mels in (None, size)]
    if len(axes) != 2 or not fixed:
        wanted = "a fixed number of" if n_mels is None else n_mels
        raise InputError(
            f"add-mel: {value.name!r} is {port(value)}, which has no axis of {wanted} bands beside the frames."
        )
    size, bands = min(fixed)
    return [
        "batch",
        *(1 if a in single else "bands" if a == bands else "frames" for a in range(1, len(shape))),
    ], size


def _front_end(
    write: Writer, audio: ir.Value, settings: Settings, length: int | None, opset: int
) -> ir.Value:
    """[batch, samples] to [batch, bands, frames], from operators that every runtime has."""
    floats, integers = (
        partial(write.constant, dtype=dtype) for dtype in (ir.DataType.FLOAT, ir.DataType.INT64)
    )

    def cut(x: ir.Value, axis: int, start: int, end: int) -> ir.Value:
        return write.op("Slice", x, integers([start]), integers([end]), integers([axis]))

    x, bins, edge = write.unsqueeze(audio, [1]), settings.n_fft // 2 + 1, settings.n_fft // 2
    if length is not None:
        x = cut(write.op("Pad", x, integers([0, 0, 0, 0, 0, length])), 2, 0, length)
    if settings.center:
        x = write.op("Pad", x, integers([0, 0, edge, 0, 0, edge]), mode="reflect")
    waves = (basis(settings.n_fft, bins) * settings.full_window()[:, None]).T
    x = write.op(
        "Conv", x, floats(np.concatenate([waves.real, waves.imag])[:, None]), strides=[settings.hop_length]
    )
    x = cut(x, 2, 0, -1) if settings.is_whisper else x
    x = write.op("Mul", x, x)
    x = write.op("Add", cut(x, 1, 0, bins), cut(x, 1, bins, 2 * bins))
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
        x = write.op("Add", write.op("Mul", x, floats(_WHISPER_SCALING[0])), floats(_WHISPER_SCALING[1]))
    return x


def _as_step(
    settings: Settings, source: str, target: str, roles: list[str | int], length: int | None
) -> dict[str, Any]:
    then: Any = (
        "x"
        if settings.log == "none"
        else ["mul", ["log", ["max", "x", settings.floor]], settings.log_scale()]
    )
    if settings.top_db is not None:
        then = ["max", then, ["sub", [f"{settings.top_db_over}_max", then], settings.top_db]]
    return {
        "input": source,
        "output": target,
        "keep_input": False,
        "length": length,
        "pad": [settings.n_fft // 2 * settings.center] * 2,
        "pad_mode": "reflect",
        "hop_length": settings.hop_length,
        "window": settings.full_window(),
        "bins": settings.n_fft // 2 + 1,
        "power": settings.power,
        "epsilon": 0.0,
        "filters": settings.filters(),
        "drop_frames": int(settings.is_whisper),
        "then": ["add", ["mul", then, _WHISPER_SCALING[0]], _WHISPER_SCALING[1]]
        if settings.is_whisper
        else then,
        "axes": roles,
        "type": "float32",
    }
