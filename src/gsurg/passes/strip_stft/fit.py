"""Proposes `stft` host steps, and tests whether one gives a value of the graph."""

import itertools
from collections.abc import Iterator

from gsurg.host import stft
from gsurg.host.formula import Array
from gsurg.host.steps import Step
from gsurg.surgery.verify.metrics import compare

_MIN_SNR = 70.0  # dB; far above what a wrong guess gives, and below a basis that was computed in float32


def spectra(base: Step, filters: Array | None, epsilons: list[float]) -> Iterator[Step]:
    """Yield a step for each thing that a value may be: the spectrum, its power or magnitude, or those filtered."""
    bins = len(base["window"]) // 2 + 1
    banks = [None] if filters is None else [f for f in (filters, filters.T) if f.shape[1] in (bins, bins - 1)]
    for bank, drop, power in itertools.product(banks, (0, 1), (2.0, 1.0, None)):
        if power is None and bank is not None:
            continue
        step = base | {"bins": bins if bank is None else bank.shape[1], "power": power}
        for epsilon in epsilons if power == 1 else [0.0]:
            yield step | {"epsilon": epsilon, "filters": bank, "drop_frames": drop}


def layouts(step: Step, audio: Array, value: Array) -> Iterator[list[str | int]]:
    """Yield the orders of axes under which the step's result has the value's shape."""
    shape = stft.bands(step, audio).shape
    sizes = dict(zip(("batch", "frames", "bands", "parts"), shape, strict=False))
    long_axes = [axis for axis, size in enumerate(value.shape) if size > 1]
    for order in itertools.permutations(role for role, size in sizes.items() if size > 1):
        if [sizes[role] for role in order] == [value.shape[axis] for axis in long_axes]:
            chosen: dict[int, str | int] = dict(zip(long_axes, order, strict=True))
            roles = [chosen.get(axis, 1) for axis in range(value.ndim)]
            if "batch" not in roles and roles[0] == 1:
                roles[0] = "batch"
            yield roles


def reproduces(step: Step, runs: list[tuple[Array, Array]]) -> bool:
    """Return whether the step turns the audio into the value, for each pair of them."""
    try:
        results = ((value, stft.stft(step, {step["input"]: audio})[step["output"]]) for audio, value in runs)
        return all(compare("", "", value, result).snr >= _MIN_SNR for value, result in results)
    except ValueError:
        return False
