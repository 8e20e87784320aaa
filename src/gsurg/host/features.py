"""Host steps that come before the graph: `fit`, `normalize` and `stft`."""

from typing import Any

import numpy as np

from gsurg.host.formula import Array, evaluate

Step = dict[str, Any]
Arrays = dict[str, Any]


def fit(step: Step, arrays: Arrays) -> Arrays:
    return arrays | {
        step["input"]: _pad_or_cut(np.asarray(arrays[step["input"]]), step["axis"], step["length"])
    }


def normalize(step: Step, arrays: Arrays) -> Arrays:
    x = np.asarray(arrays[step["input"]])
    axes, wide = tuple(step["axes"]), x.astype(np.float64)
    deviation = wide - wide.mean(axes, keepdims=True) if step["center"] else wide
    count = np.prod([x.shape[axis] for axis in axes]) - step["ddof"]
    with np.errstate(all="ignore"):
        variance = np.sum(deviation**2, axes, keepdims=True) / count
        scale = (
            np.sqrt(variance + step["epsilon"])
            if step["epsilon_under_root"]
            else np.sqrt(variance) + step["epsilon"]
        )
        return arrays | {step["input"]: (deviation / scale).astype(x.dtype)}


def stft(step: Step, arrays: Arrays) -> Arrays:
    values = bands(step, np.asarray(arrays[step["input"]])).astype(step["type"])
    values = evaluate(step["then"], {"x": values.reshape(len(values), -1)}).reshape(values.shape)
    roles = [role for role in step["axes"] if role != 1]
    values = values if "batch" in roles else values[0]
    present = [role for role in ("batch", "frames", "bands", "parts") if role in roles]
    values = values.transpose([present.index(role) for role in roles])
    values = np.expand_dims(values, [axis for axis, role in enumerate(step["axes"]) if role == 1])
    kept = {name: array for name, array in arrays.items() if name != step["input"] or step["keep_input"]}
    return kept | {step["output"]: np.ascontiguousarray(values)}


def bands(step: Step, audio: Array) -> Array:
    """[batch, frames, bands]; with no `power`, [batch, frames, bins, 2] of real and imaginary parts."""
    clips = audio.reshape(-1, audio.shape[-1]).astype(np.float64)
    clips = clips if step["length"] is None else _pad_or_cut(clips, 1, step["length"])
    clips = np.pad(clips, ((0, 0), step["pad"]), step["pad_mode"])
    frames = np.lib.stride_tricks.sliding_window_view(clips, len(step["window"]), axis=1)[
        :, :: step["hop_length"]
    ]
    spectrum = np.fft.rfft(frames[:, : frames.shape[1] - step["drop_frames"]] * step["window"])[
        ..., : step["bins"]
    ]
    if step["power"] is None:
        return np.stack([spectrum.real, spectrum.imag], -1)
    power = (spectrum.real**2 + spectrum.imag**2 + step["epsilon"]) ** (step["power"] / 2)
    return np.asarray(power if step["filters"] is None else power @ np.asarray(step["filters"]).T)


def _pad_or_cut(array: Array, axis: int, length: int) -> Array:
    kept = array.take(range(min(length, array.shape[axis])), axis)
    widths = [(0, length - kept.shape[axis]) if each == axis else (0, 0) for each in range(array.ndim)]
    return np.pad(kept, widths)
