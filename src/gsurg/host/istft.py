"""The `istft` host step: activations, inverse FFT, overlap-add, envelope, trim, and a formula on the waveform."""

import math
from typing import Any

import numpy as np

from gsurg.host.formula import Array, evaluate

WINDOW_POWERS = {"window_square": 2, "window": 1}
"""For each kind of envelope, the power of the window that is overlap-added."""


def istft(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Replace the graph's spectral output with its waveform."""
    for name in (step["input"], step["length"]):
        if name is not None and name not in arrays:
            raise KeyError(f"the istft step needs the graph's output {name!r}, but got {list(arrays)}")
    spec = np.asarray(arrays[step["input"]])
    spec = spec.astype(np.promote_types(spec.dtype, np.float32), copy=False)
    length = None if step["length"] is None else int(np.asarray(arrays[step["length"]]).item())

    wave = synthesize(step, spectrum(step, spec), length).astype(spec.dtype)
    if wave.size:
        wave = evaluate(step["then"], {"wave": wave})
    result = shaped(wave, step["result"])
    kept = [each for each in arrays.items() if each[0] != step["length"]]
    return dict((step["output"], result) if each[0] == step["input"] else each for each in kept)


def spectrum(step: dict[str, Any], spec: Array) -> Array:
    """Apply the activations to the graph's output, giving a complex [batch, frames, bins] spectrum."""
    layout, activations = step["layout"], step["activations"]
    rows = by_role(spec, layout["axes"])
    if rows.shape[-1] != layout["channels"]:
        raise ValueError(f"{step['input']!r} should have {layout['channels']} channels, but is {spec.shape}")
    bins = np.arange(layout["bins"])
    parts = {name: rows[..., part["start"] + part["step"] * bins] for name, part in layout["parts"].items()}
    value = {name: evaluate(formula, parts).astype(np.float64) for name, formula in activations.items()}
    with np.errstate(invalid="ignore"):
        if "magnitude" in value:
            return np.asarray(value["magnitude"] * np.exp(1j * value["phase"]))
        return np.asarray(value["real"] + 1j * value["imag"])


def synthesize(step: dict[str, Any], spectrum: Array, length: int | None = None) -> Array:
    """Turn a complex [batch, frames, bins] spectrum into a [batch, samples] waveform. This part is linear."""
    wave, total = (overlap_add(each, step["hop_length"]) for each in time_frames(step, spectrum))
    wave, envelope = divide_by_envelope(step, wave, total), step["envelope"]

    start, end = step["trim"]
    wave = np.pad(wave, ((0, 0), (max(-start, 0), max(-end, 0))))
    wave = wave[:, max(start, 0) : max(wave.shape[1] - max(end, 0), 0)]
    head, tail = (np.asarray(envelope[edge]) for edge in ("head", "tail"))
    samples = wave.shape[1]
    wave[:, : len(head)] *= head[:samples]
    wave[:, max(samples - len(tail), 0) :] *= tail[max(len(tail) - samples, 0) :]
    if length is None:
        return wave
    return np.pad(wave[:, :length], ((0, 0), (0, max(length - samples, 0))))


def time_frames(step: dict[str, Any], spectrum: Array) -> tuple[Array, Array]:
    """Return the windowed [batch, frames, n_fft] frames, and their [1, frames, n_fft] shares of the envelope."""
    n_fft, window = step["n_fft"], np.asarray(step["window"], np.float64)
    if step["bin_gains"] is not None:
        spectrum = spectrum * np.asarray(step["bin_gains"])
    one_sided = spectrum.shape[-1] <= n_fft // 2 + 1
    frames = np.fft.irfft(spectrum, n_fft) if one_sided else np.fft.ifft(spectrum, n_fft).real
    share = window ** WINDOW_POWERS.get(step["envelope"]["kind"], 0)
    return frames * (step["gain"] * window), np.broadcast_to(share, (1, *frames.shape[1:]))


def divide_by_envelope(step: dict[str, Any], wave: Array, total: Array) -> Array:
    if step["envelope"]["kind"] == "none":
        return wave
    with np.errstate(all="ignore"):
        return np.asarray(wave / (np.where(total == 0, 1, total) if step["envelope"]["guarded"] else total))


def overlap_add(frames: Array, hop: int) -> Array:
    batch, count, size = frames.shape
    blocks = -(-size // hop)
    total = np.zeros((batch, count + blocks - 1, hop))
    for block in range(blocks):
        piece = frames[:, :, block * hop : (block + 1) * hop]
        total[:, block : block + count, : piece.shape[-1]] += piece
    return total.reshape(batch, total.shape[1] * hop)[:, : (count - 1) * hop + size]


def by_role(spec: Array, roles: list[str]) -> Array:
    """Rearrange an array as [batch, frames, channels]. Axes that share a role are flattened in order."""
    if spec.ndim != len(roles):
        raise ValueError(f"the istft step expects the axes {roles}, but got the shape {spec.shape}")
    groups = [[axis for axis, r in enumerate(roles) if r == role] for role in ("batch", "frames", "channels")]
    sizes = [math.prod(spec.shape[axis] for axis in group) for group in groups]
    return spec.transpose([axis for group in groups for axis in group]).reshape(sizes)


def shaped(wave: Array, result: dict[str, Any]) -> Array:
    """Give a [batch, samples] waveform the shape and type of the original model's output."""
    others = [size for size in result["shape"] if size != "samples"]
    fixed = math.prod(size for size in others if size != "batch")
    sizes = [len(wave) // fixed if size == "batch" else size for size in others]
    moved = np.moveaxis(wave.reshape(*sizes, wave.shape[1]), -1, result["shape"].index("samples"))
    return moved.astype(result["type"])
