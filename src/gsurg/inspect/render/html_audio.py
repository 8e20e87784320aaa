"""The part of the HTML page that shows and plays an output: A, B and their difference."""

import base64
import io
import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import soundfile

from gsurg.inspect import series

_MOST_SECONDS = 30
"""Each second adds about 200 kB to the page."""
_COLUMNS, _BANDS, _SHADES = 140, 64, 24
_WIDTH, _WAVE, _GRAM, _LEFT, _GAP = 280, 40, 150, 44, 8
"""The sizes of a figure's parts, in the units of its SVG."""


def figures(a: Any, b: Any, stated_rate: int | None) -> Iterator[str]:
    """`a` and `b` are `[channels, samples]`, and `b` may be None."""
    rate = stated_rate or series.ASSUMED_RATE
    most = _MOST_SECONDS * rate
    waves = {side: series.finite(each[:, :most]) for side, each in (("A", a), ("B", b)) if each is not None}
    notes = [f"The first {_MOST_SECONDS} s."] if a.shape[-1] > most else []
    if not stated_rate:
        notes.append(f"Taken to be {rate:,} Hz; --sample-rate gives the true rate.")
    if b is None or a.shape != b.shape:
        notes.append("B has another shape, so there is no difference to play.")
    elif not (difference := waves["B"].astype(np.float64) - waves["A"]).any():
        notes.append("The two are equal.")
    else:
        headroom = 20 * math.log10((np.abs(waves["A"]).max() or 1) / np.abs(difference).max())
        gain = max(int(headroom) // 10 * 10, 0)
        waves["B minus A" + (f", raised by {gain} dB" if gain else "")] = difference * 10 ** (gain / 20)

    shown = list(waves.values())
    peak = max(1.0, *(np.abs(each).max() for each in shown))
    levels, span = series.spectrograms(shown, _COLUMNS, _BANDS)
    yield f"<p>{' '.join(notes)} The colours span {span:.0f} dB, alike in each picture.</p>"
    yield '<div class="sides">'
    for title, wave, outline, level in zip(
        waves, shown, series.envelopes(shown, _WIDTH), levels, strict=True
    ):
        picture = _wave(outline) + _spectrogram(level) + _axes(wave.shape[-1] / rate, rate)
        yield (
            f'<figure><figcaption>{title}</figcaption><svg viewBox="{-_LEFT} 0 {_LEFT + _WIDTH + 14} '
            f'{_WAVE + _GAP + _GRAM + 20}">{picture}</svg>{_player(wave / peak, rate)}</figure>'
        )
    yield "</div>"


def _player(wave: Any, rate: int) -> str:
    soundfile.write(file := io.BytesIO(), wave.T, rate, "PCM_16", format="WAV")
    return (
        f'<audio controls src="data:audio/wav;base64,{base64.b64encode(file.getvalue()).decode()}"></audio>'
    )


def _wave(outline: Any) -> str:
    middle = _WAVE / 2
    top = [f"{x},{middle * (1 - level):.1f}" for x, level in enumerate(outline)]
    bottom = [f"{x},{middle * (1 + level) + 0.2:.1f}" for x, level in enumerate(outline)]
    return f'<polygon class="wave" points="{" ".join(top + bottom[::-1])}"/>'


def _spectrogram(levels: Any) -> str:
    """Draw one path for each shade, which is far smaller than a rectangle for each cell."""
    paths: dict[int, list[str]] = {}
    for y, row in enumerate((levels * _SHADES).round().astype(int).tolist()):
        x = 0
        for shade, run in groupby(row):
            length = len(list(run))
            paths.setdefault(shade, []).append(f"M{x} {y + 0.5}h{length}")
            x += length
    drawn = (
        f'<path stroke="rgb{series.heat(shade / _SHADES)}" d="{"".join(path)}"/>'
        for shade, path in paths.items()
    )
    place = f"translate(0 {_WAVE + _GAP}) scale({_WIDTH / _COLUMNS} {_GRAM / _BANDS})"
    return f'<g transform="{place}" shape-rendering="crispEdges">{"".join(drawn)}</g>'


def _axes(seconds: float, rate: int) -> str:
    bottom, top_khz = _WAVE + _GAP + _GRAM, rate / 2000
    labels = [
        f'<text x="{_WIDTH * each / seconds:.0f}" y="{bottom + 15}" text-anchor="middle">{each:g} s</text>'
        for each in _ticks(seconds)
    ]
    labels += [
        f'<text x="-5" y="{bottom - _GRAM * each / top_khz + 3:.0f}" text-anchor="end">{each:g} kHz</text>'
        for each in _ticks(top_khz)
    ]
    return "".join(labels)


def _ticks(end: float) -> list[float]:
    """Choose up to six round numbers from 0 to `end`."""
    unit = 10 ** math.floor(math.log10(end / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if end / (unit * factor) < 6)
    return [round(step * count, 9) for count in range(int(end / step) + 1)]
