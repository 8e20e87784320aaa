"""Histograms, waveforms and spectrograms in character cells."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from rich.color import Color
from rich.style import Style
from rich.text import Text

from gsurg.inspect import series, text
from gsurg.inspect.app import look
from gsurg.inspect.app.look import plain
from gsurg.inspect.diff.sketch import Sketch

_BINS, _LINES = 32, 2
_SPECTROGRAM_LINES = 6
_SHADES = " ·░▒▓█"
_PALETTE = [Color.from_rgb(*series.heat(step / 31)) for step in range(32)]


def histograms(sides: Sequence[tuple[str, Sketch]], width: int) -> Iterator[Text]:
    """Draw a histogram of each side, all on one axis so that they can be compared."""
    low, high = min(each.low for _, each in sides), max(each.high for _, each in sides)
    if high - low <= 1e-12 * max(abs(low), abs(high)):
        return
    repeat = max(min((width - 2) // _BINS, 2), 1)
    for label, each in sides:
        counts, _ = np.histogram(each.elements[np.isfinite(each.elements)], _BINS, (low, high))
        yield from _bars(label, np.repeat(counts / max(counts.max(), 1), repeat))
    left, right = text.number(low), text.number(high)
    yield plain((f"  {left}{right.rjust(_BINS * repeat - len(left))}", look.FAINT))


def sound(sides: Sequence[tuple[str, Any]], width: int, *, colour: bool) -> Iterator[Text]:
    waves, columns = [wave for _, wave in sides], max(width - 2, 8)
    envelopes = series.envelopes(waves, columns)
    spectra, _ = series.spectrograms(waves, columns, 2 * _SPECTROGRAM_LINES)
    for (label, _), envelope, levels in zip(sides, envelopes, spectra, strict=True):
        yield from _bars(label, envelope)
        for upper, lower in zip(levels[::2], levels[1::2], strict=True):
            yield plain("  ") + (_coloured(upper, lower) if colour else _shaded((upper + lower) / 2))


def _bars(label: str, heights: Any) -> Iterator[Text]:
    for line in range(_LINES):
        bars = "".join(look.bar(height, line, _LINES) for height in heights.tolist())
        yield plain(((label if line else "").ljust(2), look.FAINT), (bars, look.ACCENT))


def _coloured(upper: Any, lower: Any) -> Text:
    styles = (Style(color=_heat(a), bgcolor=_heat(b)) for a, b in zip(upper, lower, strict=True))
    return Text.assemble(*(("▀", style) for style in styles))


def _shaded(levels: Any) -> Text:
    return plain("".join(_SHADES[round(level * (len(_SHADES) - 1))] for level in levels))


def _heat(level: float) -> Color:
    return _PALETTE[round(level * (len(_PALETTE) - 1))]
