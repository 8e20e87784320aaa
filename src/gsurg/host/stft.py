"""The `stft` and `fbank` host steps: a waveform to its spectrum, or on to mel bands and their logarithm."""

from typing import Any

import numpy as np

from gsurg.host.arrays import resized
from gsurg.host.condition import emphasised
from gsurg.host.formula import Array, evaluate


def stft(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Replace the audio with its features, in the layout that the graph takes."""
    values = bands(step, np.asarray(arrays[step["input"]])).astype(step["type"])
    values = evaluate(step["then"], {"x": values.reshape(len(values), -1)}).reshape(values.shape)
    roles = [role for role in step["axes"] if role != 1]
    values = values if "batch" in roles else values[0]
    present = [role for role in ("batch", "frames", "bands", "parts") if role in roles]
    values = values.transpose([present.index(role) for role in roles])
    values = np.expand_dims(values, [axis for axis, role in enumerate(step["axes"]) if role == 1])
    kept = {name: array for name, array in arrays.items() if name != step["input"] or step["keep_input"]}
    return kept | {step["output"]: np.ascontiguousarray(values)}


def fbank(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """As `stft`, but as Kaldi does it: each frame loses its mean, is pre-emphasised, and is padded to `n_fft`."""
    return stft(step, arrays)


def bands(step: dict[str, Any], audio: Array) -> Array:
    """Compute [batch, frames, bands], or with no `power`, [batch, frames, bins, real and imaginary]."""
    clips = padded(
        step, audio.reshape(np.prod(audio.shape[:-1], dtype=int), audio.shape[-1]).astype(np.float64)
    )
    frames = np.lib.stride_tricks.sliding_window_view(clips, len(step["window"]), axis=1)
    frames = frames[:, :: step["hop_length"]]
    frames = frames[:, : frames.shape[1] - step["drop_frames"]]
    frames = emphasised(frames, step.get("remove_dc", False), step.get("preemphasis", 0), "edge")
    spectrum = np.fft.rfft(frames * step["window"], step.get("n_fft"))[..., : step["bins"]]
    if step["power"] is None:
        return np.stack([spectrum.real, spectrum.imag], -1)
    power = (spectrum.real**2 + spectrum.imag**2 + step["epsilon"]) ** (step["power"] / 2)
    return np.asarray(power if step["filters"] is None else power @ np.asarray(step["filters"]).T)


def padded(step: dict[str, Any], clips: Array) -> Array:
    clips = clips if step["length"] is None else resized(clips, 1, step["length"])
    return np.pad(clips, ((0, 0), step["pad"]), step["pad_mode"])
