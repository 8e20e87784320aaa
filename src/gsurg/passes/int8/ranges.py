"""Measures the range of activations on real inputs, channel by channel."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gsurg.passes._shared.quantization.grid import Floats
from gsurg.passes.int8.form import Progress
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.piecewise import record
from gsurg.surgery.programs.program import Program

Channels = tuple[str, int | None]
"""A value's name and its axis of channels. With None, the whole value is one channel."""
_RECORDED_BYTES = 256 << 20
"""How much is recorded at once. Less would save memory, and load the model in more pieces."""


@dataclass(frozen=True)
class Range:
    """Each channel's extremes, which always take in zero, and its sum of squares."""

    low: Floats
    high: Floats
    energy: Floats
    count: int
    """The elements in each channel, over all samples."""

    @classmethod
    def of(cls, array: Any, axis: int | None) -> Self:
        rows = array.reshape(1, -1) if axis is None else np.moveaxis(array, axis, 0)
        rows = rows.reshape(len(rows), array.size // max(len(rows), 1))
        with np.errstate(all="ignore"):
            energy = np.einsum("ct,ct->c", rows, rows)
        return cls(rows.min(axis=1, initial=0), rows.max(axis=1, initial=0), energy, rows.shape[1])

    def __or__(self, other: "Range") -> "Range":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Range(low, high, self.energy + other.energy, self.count + other.count)

    @property
    def is_usable(self) -> bool:
        """False for a mask of minus infinity, and for a value that the samples left at zero."""
        return bool(np.isfinite(self.energy).all() and self.energy.any())


def measure(
    program: Program, samples: Sequence[Arrays], wanted: Collection[Channels], progress: Progress
) -> dict[Channels, Range]:
    """Leave out what is no input and no computed value of the main graph. Raises RunError."""
    axes: dict[str, set[int | None]] = {}
    for name, axis in wanted:
        axes.setdefault(name, set()).add(axis)
    names = [
        name for name in (*samples[0], *(n for row in program.rows() for n in row.outputs)) if name in axes
    ]
    found: dict[Channels, Range] = {}
    seen = 0
    for values in record(program, samples, names, _RECORDED_BYTES) if names else ():
        progress((seen := seen + len(values)) / len(names) / len(samples))
        while values:
            name, array = values.popitem()
            for axis in axes[name]:
                new = Range.of(array, axis)
                found[name, axis] = found[name, axis] | new if (name, axis) in found else new
    return found
