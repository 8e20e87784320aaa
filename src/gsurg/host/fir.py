"""The `fir` host step: a filter after an iSTFT, which may join several bands into one waveform at a higher rate."""

from typing import Any

import numpy as np

from gsurg.host.formula import Array, evaluate
from gsurg.host.istft import shaped


def fir(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Replace [clips * bands, samples] with the filtered waveform."""
    x = np.asarray(arrays[step["input"]])
    wave = filtered(step, x.astype(np.float64)).astype(x.dtype)
    if wave.size:
        wave = evaluate(step["then"], {"wave": wave})
    return arrays | {step["input"]: shaped(wave, step["result"])}


def filtered(step: dict[str, Any], x: Array) -> Array:
    taps, up, delay = np.asarray(step["taps"]), step["up"], step["delay"]
    clips, length = len(x) // len(taps), max(up * x.shape[1] + step["extra"], 0)
    if step["pad_mode"] != "constant" and x.shape[1]:
        margin = taps.shape[1] + abs(delay) + abs(step["extra"])
        x, delay = np.pad(x, ((0, 0), (margin, margin)), step["pad_mode"]), delay + up * margin
    lead = max(-delay, 0)
    total = np.zeros((clips, lead + max(up * x.shape[1] + taps.shape[1] + up, delay + length)))
    for row, samples in enumerate(x if x.shape[1] else ()):
        for phase in range(min(up, taps.shape[1])):
            part = np.convolve(samples, taps[row % len(taps), phase::up])
            total[row // len(taps), lead + phase :: up][: len(part)] += part
    return np.asarray(total[:, lead + delay :][:, :length] + step["bias"])
