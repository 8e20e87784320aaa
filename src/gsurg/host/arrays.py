"""Cuts and pads an array along one axis."""

import numpy as np

from gsurg.host.formula import Array


def between(array: Array, axis: int, start: int, end: int | None = None) -> Array:
    return array[(*[slice(None)] * (axis % array.ndim), slice(start, end))]


def resized(array: Array, axis: int, length: int) -> Array:
    """Cut an axis to a length, or fill it up with zeros."""
    kept = between(array, axis, 0, length)
    widths = [(0, length - kept.shape[axis]) if each == axis else (0, 0) for each in range(array.ndim)]
    return np.pad(kept, widths) if kept.shape[axis] < length else kept
