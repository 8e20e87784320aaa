"""Calibration: chooses the samples for it, and records the activations that each matrix is multiplied with."""

from collections.abc import Sequence

from gsurg.surgery.graph.ports import Arrays

_HOLD_OUT_EVERY = 8
"""Holding out more would measure the loss better, and leave less to calibrate on."""


def hold_out(samples: Sequence[Arrays]) -> tuple[list[Arrays], list[Arrays]]:
    """Split samples into those to calibrate on and those that only measure the result."""
    # Spread out, since a folder is often sorted by speaker or by source.
    held = set(range(len(samples) - 1, -1, -_HOLD_OUT_EVERY))
    return [each for i, each in enumerate(samples) if i not in held], [samples[i] for i in sorted(held)]
