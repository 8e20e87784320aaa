"""Views a weight of any rank as a matrix, and a convolution's input as the rows that this matrix multiplies."""

import math
from typing import Any, NamedTuple

import numpy as np

from gsurg.passes._shared.quantization.grid import Floats

_MOST_ROWS = 1024
"""Patches that are taken from one sample. Neighbours are alike, so more would cost time and tell little."""


class Layout(NamedTuple):
    """How a weight's axes make a matrix `[outputs, inputs]`."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    """The axes, with those of the outputs first and that of the input channels last."""
    row_axes: int = 1

    @classmethod
    def of_kernel(cls, shape: tuple[int, ...], *, transposed: bool) -> "Layout":
        """Describe a convolution's weight. Integer kernels run through the channels of each tap in this order too."""
        outputs, inputs = (1, 0) if transposed else (0, 1)
        return cls(shape, (outputs, *range(2, len(shape)), inputs))

    @property
    def arranged(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return math.prod(self.arranged[: self.row_axes]), math.prod(self.arranged[self.row_axes :])

    @property
    def back(self) -> list[int]:
        """The permutation that turns the arranged axes into the weight's."""
        return sorted(range(len(self.order)), key=self.order.__getitem__)

    def to_matrix(self, weight: Any) -> Any:
        return weight.transpose(self.order).reshape(self.matrix_shape)

    def to_weight(self, matrix: Any) -> Any:
        return np.ascontiguousarray(matrix.reshape(self.arranged).transpose(self.back))


class Window(NamedTuple):
    """What a convolution reads for one output, along each of its axes."""

    taps: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    """Before the first element."""

    def patches(self, signal: Floats) -> Floats:
        """Cut a signal `[batch, channels, ...]` into rows of taps times channels."""
        signal = signal.reshape(-1, *signal.shape[-1 - len(self.taps) :])
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(self.taps, self.dilations, strict=True)]
        padding = [
            (pad, max(pad, span - size - pad))
            for pad, span, size in zip(self.pads, spans, signal.shape[2:], strict=True)
        ]
        padded = np.pad(signal, [(0, 0), (0, 0), *padding])
        view = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, signal.ndim)))
        every = (slice(None, None, step) for step in (1, 1, *self.strides, *self.dilations))
        view = np.moveaxis(view[tuple(every)], 1, -1)
        places = view.shape[: 1 + len(spans)]
        # At random, since a regular step could meet one phase of an upsampled signal alone.
        chosen = np.sort(np.random.default_rng(0).permutation(math.prod(places))[:_MOST_ROWS])
        rows: Floats = view[np.unravel_index(chosen, places)]
        return rows.reshape(len(chosen), math.prod(self.taps) * signal.shape[1])
