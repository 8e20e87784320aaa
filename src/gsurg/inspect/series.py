"""The numbers behind the plots, which the terminal and the HTML page each draw in their own way."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gsurg.inspect.diff.sketch import HALF_MAX
from gsurg.inspect.findings import B, Findings

ASSUMED_RATE = 24_000
"""For audio whose rate nothing states. Most neural vocoders work at this rate."""
BEST_SNR = 140.0
"""The bottom of the error plot, in dB: about one unit in the last place of float32."""
_SMALLEST_PEAK = 0.1
"""The bottom of the magnitude plot. Smaller values are far from overflowing."""
_FRAME, _DYNAMIC_RANGE = 512, 80.0
"""A spectrogram's frame in samples, and its range in dB: both usual for speech."""


@dataclass(frozen=True, slots=True)
class Bar:
    value: str
    """The value's name in B."""
    height: float
    """From 0 to 1."""
    kind: str
    """A `drift.Kind`, which chooses the colour."""


def by_depth(findings: Findings) -> list[Bar]:
    """Make a bar for each value in graph order: its error, or for a single stage its peak.

    Integers, which are mostly shapes, are left out unless they differ.
    """
    if findings.a is not None:
        integers = {name for name, each in findings.sketches(B).items() if not each.is_float}
        shown = (each for each in findings.drifts.values() if each.b not in integers or each.kind != "agrees")
        return [Bar(each.b, min(max(1 - each.total.snr / BEST_SNR, 0), 1), each.kind) for each in shown]
    bars = []
    for name, each in findings.sketches(B).items():
        if each.is_float and name in findings.producers[B]:
            height = math.log(max(each.peak / _SMALLEST_PEAK, 1), HALF_MAX / _SMALLEST_PEAK)
            is_over = height >= 1 or findings.overflows(name)
            bars.append(Bar(name, 1.0, "introduces") if is_over else Bar(name, height, "agrees"))
    return bars


def columns(bars: list[Bar], count: int) -> list[Bar]:
    """Stretch or squeeze the bars to `count` columns. Each column shows the worst bar in it."""
    found = []
    for column in range(count if bars else 0):
        start = column * len(bars) // count
        group = bars[start : max((column + 1) * len(bars) // count, start + 1)]
        culprit = next((each for each in group if each.kind == "introduces"), None)
        highest = max(group, key=lambda each: each.height)
        found.append(Bar(culprit.value, highest.height, culprit.kind) if culprit else highest)
    return found


def envelopes(waves: list[Any], width: int) -> list[NDArray[np.float32]]:
    """Find the peak in each of `width` spans of each wave's first channel, on one scale from 0 to 1."""
    spans = (np.array_split(np.abs(finite(wave[0])), width) for wave in waves)
    peaks = np.array([[span.max(initial=0) for span in each] for each in spans], np.float32)
    return list(peaks / (peaks.max() or 1))


def spectrograms(waves: list[Any], width: int, height: int) -> tuple[list[NDArray[np.float64]], float]:
    """Draw each wave's first channel on one scale from 0 to 1, with the highest frequency in the top row.

    Also return the decibels that this scale spans.
    """
    powers = []
    for wave in waves:
        signal = finite(wave[0]).astype(np.float64)
        starts = np.linspace(0, len(signal) - _FRAME, 4 * width).astype(int)
        frames = signal[starts[:, None] + np.arange(_FRAME)] * np.hanning(_FRAME)
        power = np.abs(np.fft.rfft(frames)[:, 1:]) ** 2
        bands = np.stack([band.mean(axis=1) for band in np.array_split(power, height, axis=1)])
        powers.append(10 * np.log10(bands.reshape(height, width, 4).mean(axis=2)[::-1] + 1e-20))
    top = max(each.max() for each in powers)
    span = np.clip(top - min(each.min() for each in powers), _DYNAMIC_RANGE / 4, _DYNAMIC_RANGE)
    return [np.clip(1 + (each - top) / span, 0, 1) for each in powers], float(span)


def heat(level: float) -> tuple[int, int, int]:
    """Map a level from 0 to 1 to a colour, from black through purple and orange to pale yellow."""
    stops = np.array([(8, 6, 20), (84, 22, 110), (188, 58, 84), (247, 142, 20), (252, 250, 170)])
    red, green, blue = (int(np.interp(level, np.linspace(0, 1, len(stops)), each)) for each in stops.T)
    return red, green, blue


def finite(signal: Any) -> Any:
    return np.nan_to_num(signal, posinf=0, neginf=0)
