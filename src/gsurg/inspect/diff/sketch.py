"""Summarizes a tensor in a few numbers, so that every value of a model can be kept in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

HALF_MAX = 65504.0
_SAMPLED = 256
"""Elements kept of each value: enough for a histogram and an SNR estimate, at 2 kB a value."""
MASKED = 1e30
"""A magnitude from here on is a mask's stand-in for infinity."""
_SHORTEST_AUDIO = 2048
"""A shorter last axis is more likely to be features than samples."""


@dataclass(frozen=True, slots=True)
class Sketch:
    type: str
    shape: tuple[int, ...]
    low: float
    high: float
    """The range of the finite elements, without a mask's stand-in for infinity."""
    non_finite: int
    is_mask: bool
    """Whether every non-finite element is minus infinity."""
    elements: NDArray[np.float64]
    """A sample of the elements, taken from the same places in every value of this size."""

    @property
    def is_float(self) -> bool:
        return "float" in self.type

    @property
    def peak(self) -> float:
        return max(abs(self.low), abs(self.high))

    @property
    def headroom(self) -> float | None:
        """The factor by which the value could grow before it overflows float16."""
        return HALF_MAX / self.peak if self.is_float and self.peak else None

    def describe(self) -> str:
        return f"{self.type}[{','.join(map(str, self.shape))}]"


def sketch(value: Any) -> Sketch | None:
    """Summarize a value. Return None unless it is an array of real numbers."""
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OUSc":
        return None
    flat = value.reshape(-1)
    if flat.dtype.itemsize < 4:
        flat = flat.astype(np.float32)  # NumPy is slow at float16, and cannot reduce the rarer types
    low, high = (float(flat.min()), float(flat.max())) if flat.size else (0.0, 0.0)
    non_finite, is_mask = 0, low == -np.inf and high < np.inf
    if not -MASKED < low <= high < MASKED:
        non_finite = flat.size - int(np.count_nonzero(np.isfinite(flat)))
        ordinary = flat[np.abs(flat) < MASKED]
        low, high = (float(ordinary.min()), float(ordinary.max())) if ordinary.size else (0.0, 0.0)
    with np.errstate(invalid="ignore"):
        elements = flat[_places(flat.size)].astype(np.float64)
    return Sketch(value.dtype.name, value.shape, low, high, non_finite, is_mask, elements)


@lru_cache(maxsize=1024)
def _places(size: int) -> NDArray[np.int64]:
    """Choose the elements to sample. They are random, since a stride could fall on one channel alone."""
    if size <= _SAMPLED:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).integers(0, size, _SAMPLED))


def as_audio(value: Any) -> NDArray[np.float32] | None:
    """Return the value as `[channels, samples]` if it looks like mono or stereo audio, and else None."""
    if not isinstance(value, np.ndarray) or value.ndim == 0 or value.shape[-1] < _SHORTEST_AUDIO:
        return None
    is_sound = value.dtype == np.int16 or "float" in value.dtype.name
    if not is_sound or not 0 < value.size <= 2 * value.shape[-1]:
        return None
    scale = 2.0**-15 if value.dtype == np.int16 else 1.0
    return (value.reshape(-1, value.shape[-1]).astype(np.float32) * scale).astype(np.float32)


def has_audio(values: Mapping[str, Any]) -> bool:
    return any(as_audio(value) is not None for value in values.values())
