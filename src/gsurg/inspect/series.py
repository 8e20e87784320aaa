"""The numbers behind the plots, which the terminal and the HTML page each draw in their own way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gsurg.inspect.diff.sketch import HALF_MAX
from gsurg.inspect.findings import Findings

BEST_SNR = 140.0
"""The foot of the plot: about one unit in the last place of float32."""
_SMALLEST_PEAK = 0.1
_FRAME, _DYNAMIC_RANGE = 512, 80.0


@dataclass(frozen=True, slots=True)
class Point:
    value: str
    """B's name."""
    height: float
    """From 0 to 1."""
    kind: str
    """As a drift's."""


def by_depth(findings: Findings) -> list[Point]:
    """The error of each pair of values, in the order in which they are computed. For one stage, each value's peak.

    Arithmetic on shapes is left out, unless it differs.
    """
    if findings.a is not None:
        integers = {name for name, each in findings.sketches(1).items() if not each.is_float}
        shown = (each for each in findings.drifts.values() if each.b not in integers or each.kind != "agrees")
        return [Point(each.b, min(max(1 - each.total.snr / BEST_SNR, 0), 1), each.kind) for each in shown]
    points = []
    for name, each in findings.sketches(1).items():
        if each.is_float and name in findings.producers[1]:
            height = np.log(max(each.peak, _SMALLEST_PEAK) / _SMALLEST_PEAK) / np.log(
                HALF_MAX / _SMALLEST_PEAK
            )
            is_over = height >= 1 or findings.overflows(name)
            points.append(
                Point(name, 1.0 if is_over else float(height), "introduces" if is_over else "agrees")
            )
    return points


def columns(points: list[Point], count: int) -> list[Point]:
    """The points stretched or squeezed to `count`. Each column shows its worst."""
    found = []
    for column in range(count if points else 0):
        start = column * len(points) // count
        group = points[start : max((column + 1) * len(points) // count, start + 1)]
        culprit = next((each for each in group if each.kind == "introduces"), None)
        highest = max(group, key=lambda each: each.height)
        found.append(Point(culprit.value, highest.height, culprit.kind) if culprit else highest)
    return found


def envelope(wave: Any, count: int) -> NDArray[np.float32]:
    """The largest magnitude in each of `count` spans of the first channel."""
    return np.array(
        [span.max(initial=0) for span in np.array_split(np.abs(_finite(wave[0])), count)], np.float32
    )


def spectrograms(waves: list[Any], width: int, height: int) -> list[NDArray[np.float64]]:
    """On one scale from 0 to 1, with the highest frequency in the first row."""
    powers = []
    for wave in waves:
        signal = _finite(wave[0]).astype(np.float64)
        starts = np.linspace(0, len(signal) - _FRAME, 4 * width).astype(int)
        power = (
            np.abs(np.fft.rfft(signal[starts[:, None] + np.arange(_FRAME)] * np.hanning(_FRAME))[:, 1:]) ** 2
        )
        bands = np.stack([band.mean(axis=1) for band in np.array_split(power, height, axis=1)])
        powers.append(10 * np.log10(bands.reshape(height, width, 4).mean(axis=2)[::-1] + 1e-20))
    top = max(each.max() for each in powers)
    span = np.clip(top - min(each.min() for each in powers), _DYNAMIC_RANGE / 4, _DYNAMIC_RANGE)
    return [np.clip(1 + (each - top) / span, 0, 1) for each in powers]


def heat(level: float) -> tuple[int, int, int]:
    """From black through purple and orange to pale yellow."""
    stops = np.array([(8, 6, 20), (84, 22, 110), (188, 58, 84), (247, 142, 20), (252, 250, 170)])
    red, green, blue = (int(np.interp(level, np.linspace(0, 1, len(stops)), each)) for each in stops.T)
    return red, green, blue


def _finite(signal: Any) -> Any:
    return np.nan_to_num(signal, posinf=0, neginf=0)
