"""The `condition` host step: what a front end does to a waveform before it cuts it into frames."""

from typing import Any

import numpy as np

from gsurg.host.formula import Array

BEFORE_START = ("constant", "edge", "reflect", "drop")
"""What pre-emphasis takes for the sample before the first: as `np.pad` does, or nothing, which drops the first."""


def condition(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Give [clips, samples] without their mean, pre-emphasised, and silent beyond their lengths."""
    audio = np.moveaxis(np.asarray(arrays[step["input"]], np.float64), step["time_axis"], -1)
    clips = audio.reshape(np.prod(audio.shape[:-1], dtype=int), audio.shape[-1])
    clips = emphasised(clips, step["remove_dc"], step["preemphasis"], step["before_start"])
    if step["lengths"] is not None:
        clips = np.where(np.arange(clips.shape[1]) < np.reshape(arrays[step["lengths"]], (-1, 1)), clips, 0)
    kept = {name: array for name, array in arrays.items() if name != step["input"] or step["keep_input"]}
    return kept | {step["output"]: clips}


def emphasised(x: Array, remove_dc: bool, preemphasis: float, before_start: str) -> Array:
    """Filter along the last axis."""
    if not x.shape[-1]:
        return x
    x = x - x.mean(-1, keepdims=True) if remove_dc else x
    if preemphasis and before_start != "drop":
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 0)], before_start)  # type: ignore[call-overload]
    return x[..., 1:] - preemphasis * x[..., :-1] if preemphasis else x
