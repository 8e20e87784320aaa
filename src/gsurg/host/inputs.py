"""Host steps that change an input's size or scale: `fit` and `normalize`."""

from typing import Any

import numpy as np

from gsurg.host.arrays import resized


def fit(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Pad an input with zeros, or cut it, to a fixed length."""
    x = np.asarray(arrays[step["input"]])
    return arrays | {step["input"]: np.ascontiguousarray(resized(x, step["axis"], step["length"]))}


def normalize(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Divide an input by its standard deviation, or by its RMS if the step does not `center` it."""
    x = np.asarray(arrays[step["input"]])
    if not x.size:
        return dict(arrays)
    axes, wide, epsilon = tuple(step["axes"]), x.astype(np.float64), step["epsilon"]
    deviation = wide - wide.mean(axes, keepdims=True) if step["center"] else wide
    count = np.prod([x.shape[axis] for axis in axes]) - step["ddof"]
    with np.errstate(all="ignore"):
        variance = np.sum(deviation**2, axes, keepdims=True) / count
        scale = np.sqrt(variance + epsilon) if step["epsilon_under_root"] else np.sqrt(variance) + epsilon
        return arrays | {step["input"]: (deviation / scale).astype(x.dtype)}
