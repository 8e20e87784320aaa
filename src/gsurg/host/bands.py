"""The `normalize_bands` host step: each band of the features by its own mean and deviation, or by constants."""

from typing import Any

import numpy as np

from gsurg.host.formula import Array, evaluate


def normalize_bands(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    features, roles = np.asarray(arrays[step["input"]]), step["axes"]
    order = [roles.index(role) for role in ("frames", "bands")]
    moved = np.moveaxis(features, order, (-2, -1))
    x = moved.reshape(np.prod(moved.shape[:-2], dtype=int), *moved.shape[-2:]).astype(np.float64)
    counts = np.full((1, 1, 1), x.shape[1])
    if step["lengths"] is not None:
        offset, hop = step["frames_of_length"]
        counts = (np.reshape(arrays[step["lengths"]], (-1, 1, 1)) + offset) // hop
    x = evaluate(step["then"], {"x": _standardised(step, x, counts).astype(features.dtype)})
    return arrays | {
        step["input"]: np.ascontiguousarray(np.moveaxis(x.reshape(moved.shape), (-2, -1), order))
    }


def _standardised(step: dict[str, Any], x: Array, counts: Array) -> Array:
    is_counted, deviation = np.arange(x.shape[1])[:, None] < counts, step["deviation"]

    def total(values: Array) -> Array:
        return np.asarray(np.where(is_counted, values, 0).sum(1, keepdims=True))

    with np.errstate(all="ignore"):
        x = x - total(x) / counts if step["center"] else x
        if deviation is not None:
            variance, epsilon = total(x**2) / (counts - deviation["ddof"]), deviation["epsilon"]
            x = x / (np.sqrt(variance + epsilon) if deviation["under_root"] else np.sqrt(variance) + epsilon)
    return np.where(is_counted, x, 0) if step["zero_padding"] else x
