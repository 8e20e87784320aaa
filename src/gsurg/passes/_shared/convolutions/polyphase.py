"""The arithmetic of a strided ConvTranspose as a convolution with one output channel for each phase."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Polyphase:
    taps: int
    stride: int
    crop: tuple[int, int]
    """What the ConvTranspose drops at each end: its padding, less any output padding."""

    @property
    def short_taps(self) -> int:
        return math.ceil(self.taps / self.stride)

    @property
    def padding(self) -> int:
        return self.short_taps - 1

    @property
    def trim(self) -> tuple[int, int]:
        """Return how much to drop at each end of the interleaved result."""
        return self.crop[0], self.crop[1] + self.short_taps * self.stride - self.taps

    @property
    def applies(self) -> bool:
        return 1 < self.stride <= self.taps and min(self.trim) >= 0

    def kernel(self, weight: NDArray[Any]) -> NDArray[Any]:
        """Rearrange a weight from [inputs, outputs, taps] to [outputs * stride, inputs, short taps]."""
        padded = np.pad(weight, [(0, 0), (0, 0), (0, self.short_taps * self.stride - self.taps)])
        by_phase = padded.reshape(*weight.shape[:2], self.short_taps, self.stride)[:, :, ::-1]
        return np.ascontiguousarray(by_phase.transpose(1, 3, 0, 2)).reshape(-1, len(weight), self.short_taps)
