"""Recognises an input's normalisation by what it does to signals of different loudness.

The epsilon is whatever limits the gain on a very quiet signal, however the graph spells it.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.host.inputs import normalize
from gsurg.passes._shared.axes import added_ones
from gsurg.passes._shared.signal.cut_points import cut_points
from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.verify.metrics import compare

_LAYERS = ("conv", "gemm", "gru", "linear", "lstm", "matmul", "stft", "dft", "fft")
_MOST_CUTS = 24  # more than a normalisation has, and each is a value to fetch and compare
_LOUDNESS = (1e-12, 1e-8, 1e-6, 1e-4, 1e-2, 1.0, 1e2, 1e4)
"""From below any usual epsilon to the range of int16."""
_MIN_SNR = 90.0  # dB; strict, since the forms of a norm differ only slightly
_LARGEST_DIVISOR = _LOUDNESS[-1] / 10
"""Of a quiet signal. No probe could tell a larger epsilon from a constant scale."""
_DIGITS = (3, 7)  # of an epsilon: first as a person would write it, then as float32 holds it
_NEAR_MISS = (
    "it is normalised, but on very quiet or very loud signals the result is not a division by the deviation "
    "with an epsilon added, as happens with a clamp"
)


class _NearMiss(Exception):
    """The input is normalised at an ordinary loudness, but not at every one."""


@dataclass(frozen=True)
class Norm:
    input: str
    value: str
    """The normalised input."""
    new_axes: list[int]
    """Axes of size 1 that `value` has beyond the input's."""


def find(context: PassContext) -> list[Norm]:
    """Record a host step for each normalised input, and return what each replaces. Raises CheckError if none is."""
    program = context.program
    signature, found, near_misses = program.signature(), [], []
    outputs = [each.name for each in signature.outputs]
    for port in signature.inputs:
        if port.type != "float32" or port.optional or not port.shape:
            continue
        candidates = cut_points(program.rows(), port.name, outputs, _is_layer)
        try:
            match = _match(context, port.name, candidates[:_MOST_CUTS]) if candidates else None
        except _NearMiss:
            context.decline(port.name, _NEAR_MISS)
            near_misses.append(port.name)
            continue
        if match:
            norm, step = match
            found.append(norm)
            context.bridge.before.append(step)
            context.changed("strip-norm", [norm.value])
            context.note(
                f"moved the normalisation of {port.name!r} to the host: "
                f"axes {step['axes']}, epsilon {step['epsilon']:g}"
            )
    if near_misses and not found:
        raise CheckError(f"{near_misses[0]!r} stays: {_NEAR_MISS}. Leave strip-norm out.")
    if not found:
        raise CheckError(
            "no input is divided by its own deviation before the first layer, with nothing else reading it. "
            "A norm with a learned scale inside one operator stays too, "
            "as does a division by a peak or by a length, such as F.normalize."
        )
    return found


def _is_layer(row: Row) -> bool:
    return any(word in row.op.lower() for word in _LAYERS)


def _match(context: PassContext, name: str, candidates: list[str]) -> tuple[Norm, dict[str, Any]] | None:
    # A batch tells a norm of each clip from one of them all, and a short clip shows Bessel's correction.
    feeds = max(
        context.sampler.feeds_for(context.program),
        key=lambda each: (len(each[name]) > 1, each[name].size > len(each[name]), -each[name].size),
    )
    rng, shape = np.random.default_rng(0), feeds[name].shape
    signal = (rng.normal(0.5, 1, shape) * rng.uniform(0.5, 2, (*shape[:-1], 1))).astype(np.float32)
    run = context.program.session(Probe(fetch=candidates))
    probes = [signal * np.float32(loudness) for loudness in _LOUDNESS]
    recordings = [run(feeds | {name: probe}) for probe in probes]

    ordinary, is_near = _LOUDNESS.index(1), False
    for value in candidates:
        results = [recorded[value] for recorded in recordings]
        new_axes = added_ones(getattr(results[0], "shape", ()), shape)
        if new_axes is None or results[0].dtype != np.float32:
            continue
        results = [result.reshape(shape) for result in results]
        for step in _hypotheses(name, probes[0], results[0]):
            if not _reproduces(step, probes[ordinary], results[ordinary]):
                continue
            if all(_reproduces(step, *pair) for pair in zip(probes, results, strict=True)):
                return Norm(name, value, new_axes), step
            is_near |= step["epsilon"] < 1  # with a larger one, a constant scale would pass too
    if is_near:
        raise _NearMiss
    return None


def _reproduces(step: dict[str, Any], probe: Any, result: Any) -> bool:
    name = step["input"]
    return bool(compare("", "", result, normalize(step, {name: probe})[name]).snr > _MIN_SNR)


def _hypotheses(name: str, quiet: Any, result: Any) -> Iterator[dict[str, Any]]:
    """Yield each `normalize` step that could turn the very quiet signal into the result."""
    rank = quiet.ndim
    spans = [*((axis,) for axis in range(rank - 1, 0, -1)), tuple(range(1, rank)), tuple(range(rank))]
    spans = list(filter(None, dict.fromkeys(spans)))
    for axes, center, under_root, ddof in itertools.product(spans, (True, False), (True, False), (0, 1)):
        # One clip or band is enough to read the divisor off, and from that the epsilon.
        first = tuple(slice(None) if axis in axes else 0 for axis in range(rank))
        signal = quiet[first].astype(np.float64)
        power = np.sum((signal - (signal.mean() if center else 0)) ** 2)
        with np.errstate(all="ignore"):
            divisor = np.sqrt(power / np.sum(result[first].astype(np.float64) ** 2))
            variance = power / (signal.size - ddof)
        rest = divisor**2 - variance if under_root else divisor - np.sqrt(variance)
        has_epsilon = rest > 0 and divisor < _LARGEST_DIVISOR
        step = {"step": "normalize", "input": name, "axes": list(axes), "center": center, "ddof": ddof}
        for epsilon in (0.0, *(float(f"{rest:.{digits}g}") for digits in _DIGITS if has_epsilon)):
            yield step | {"epsilon": epsilon, "epsilon_under_root": under_root}
