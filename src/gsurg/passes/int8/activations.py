"""Chooses the 256 values that each channel of an activation can take.

An integer kernel has one scale for its whole input, so each channel is divided by a step of its own first, and the
weights take that factor back. That equalizes the channels at no cost: QuantizeLinear has a scale for each.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.passes._shared.quantization.grid import Floats
from gsurg.passes.int8.ranges import Range

TOP, MIDDLE = 255, 128
"""The highest and the middle value of a uint8."""
LARGEST_BIAS = 2.0**30
"""Half the range of a kernel's int32 accumulator. The other half is left for the products."""
_FLOORS = (0.25, 0.5, 1.0, 2.0, 4.0)
"""Candidates for the smallest step of a channel, as multiples of the step that gives average noise at the output.
Some floor leaves room in a channel that calibration hardly used. A higher one keeps the weights' columns more alike."""
_LEFT_BY_GPTQ = 0.25
"""About this share of the noise of plainly rounded weights is left after GPTQ."""
_QUIETEST = 1e-2
"""An output channel is given at least this share of the median range, in case other inputs make it louder."""


@dataclass(frozen=True, eq=False)
class Codes:
    """A channel's value is `(code - zero) * step`."""

    steps: Floats
    zeros: Any
    """As uint8: one for each channel, or one for all."""


def input_codes(seen: Range, weights: Floats) -> Codes:
    """Choose the codes that leave the least noise behind these weights, `[outputs, taps, channels]`.

    All channels share a zero, since that is what a kernel pads with.
    """
    gains = np.einsum("otc,otc->c", weights, weights)
    gains = np.maximum(gains, 1e-8 * gains.mean())
    zero, least = _shared_zero(seen, gains)
    typical = np.sqrt(np.mean(gains * least**2) / gains)
    peaks, power = np.abs(weights).max(axis=1), seen.energy / seen.count

    def noise(steps: Floats) -> float:
        of_weights = (
            np.sum((np.max(peaks * steps, axis=1) / 127) ** 2) * weights.shape[1] * np.sum(power / steps**2)
        )
        return float(gains @ steps**2 + _LEFT_BY_GPTQ * of_weights)

    steps = min((np.maximum(least, floor * typical) for floor in _FLOORS), key=noise)
    return Codes(steps.astype(np.float32), np.uint8(zero))


def output_codes(seen: Range) -> Codes:
    """Give each channel all 256 values."""
    spans = seen.high - seen.low
    spans = np.maximum(spans, _QUIETEST * np.median(spans[spans > 0]))
    steps = (spans / (TOP - 1)).astype(np.float32)
    low = (seen.low + seen.high - spans) / 2
    return Codes(steps, np.clip(np.ceil(-low / steps), 0, TOP).astype(np.uint8))


def kernel_scales(scales: Floats, bias: Any, steps: Floats) -> Any:
    """Raise the scales of rows that hold next to nothing, so that their bias fits the kernel's sums of 32 bits."""
    return np.maximum(scales, (np.abs(bias) + steps) / LARGEST_BIAS)


def _shared_zero(seen: Range, gains: Floats) -> tuple[int, Floats]:
    """Find the zero that allows the finest steps, and those steps."""
    zeros = np.arange(TOP + 1)[:, None]
    with np.errstate(all="ignore"):
        steps = np.fmax(np.fmax(seen.high / (TOP - zeros), np.abs(seen.low) / zeros), 0)
    best = int(np.argmin(steps**2 @ gains))
    return best, steps[best]
