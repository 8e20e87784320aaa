"""Finds the host step that gives one of the graph's values."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gsurg.host import stft
from gsurg.host.formula import Array
from gsurg.surgery.verify.metrics import compare

Step = dict[str, Any]
MIN_SNR = 70.0


def spectra(base: Step, filters: Array | None, epsilons: list[float]) -> Iterator[Step]:
    """What a value may be: the complex spectrum, its power or magnitude, or those through the filters."""
    bins = len(base["window"]) // 2 + 1
    banks = (
        [None]
        if filters is None
        else [bank for bank in (filters, filters.T) if bank.shape[1] in (bins, bins - 1)]
    )
    for bank, drop, power in itertools.product(banks, (0, 1), (2.0, 1.0, None)):
        for epsilon in epsilons if power == 1 else [0.0] if power or bank is None else []:
            width = bins if bank is None else bank.shape[1]
            yield base | {
                "bins": width,
                "power": power,
                "epsilon": epsilon,
                "filters": bank,
                "drop_frames": drop,
            }


def layouts(step: Step, audio: Array, value: Array) -> Iterator[list[str | int]]:
    """The orders of axes under which the step's result has the value's shape."""
    shape = stft.bands(step, audio).shape
    sizes = dict(zip(("batch", "frames", "bands", "parts"), shape, strict=False))
    long_axes = [axis for axis, size in enumerate(value.shape) if size > 1]
    for order in itertools.permutations(role for role, size in sizes.items() if size > 1):
        if [sizes[role] for role in order] == [value.shape[axis] for axis in long_axes]:
            roles: list[str | int] = [
                dict(zip(long_axes, order, strict=True)).get(a, 1) for a in range(value.ndim)
            ]
            if "batch" not in roles and roles[0] == 1:
                roles[0] = "batch"
            yield roles


def reproduces(step: Step, runs: list[tuple[Array, Array]]) -> float | None:
    """The lowest SNR over pairs of audio and value, if it is high enough."""
    lowest = np.inf
    for audio, value in runs:
        try:
            result = stft.stft(step, {step["input"]: audio})[step["output"]]
        except ValueError:
            return None
        lowest = min(lowest, compare("", "", value, result).snr)
        if lowest < MIN_SNR:
            return None
    return float(lowest)
