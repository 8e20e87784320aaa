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
_LOUDNESS = (1e-12, 1e-8, 1e-6, 1e-4, 1e-2, 1.0)  # from far below any usual epsilon to far above
_MIN_SNR = 90.0  # dB; strict, since the forms of a norm differ only slightly
_LARGEST_SCALE = 0.5  # beyond it, an "epsilon" is just a constant divisor
_EPSILON_DOMINATES = 10  # a divisor this many times the signal's deviation must come from an epsilon
_DIGITS = (3, 7)  # of an epsilon: first as a person would write it, then as float32 holds it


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
    signature, found = program.signature(), []
    outputs = [each.name for each in signature.outputs]
    for port in signature.inputs:
        if port.type != "float32" or port.optional or not port.shape:
            continue
        candidates = cut_points(program.rows(), port.name, outputs, _is_layer)
        if candidates and (match := _match(context, port.name, candidates[:_MOST_CUTS])):
            norm, step = match
            found.append(norm)
            context.bridge.before.append(step)
            context.changed("strip-norm", [norm.value])
            context.note(
                f"moved the normalisation of {port.name!r} to the host: "
                f"axes {step['axes']}, epsilon {step['epsilon']:g}"
            )
    if not found:
        raise CheckError(
            "no input is divided by its own deviation before the first layer, with nothing else reading it. "
            "A norm with a learned scale inside one operator stays too."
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

    for value in candidates:
        results = [recorded[value] for recorded in recordings]
        new_axes = added_ones(getattr(results[0], "shape", ()), shape)
        if new_axes is None or results[0].dtype != np.float32:
            continue
        results = [result.reshape(shape) for result in results]
        for step in _hypotheses(name, probes[0], results[0]):
            expected = (normalize(step, {name: probe})[name] for probe in probes)
            if all(compare("", "", a, b).snr > _MIN_SNR for a, b in zip(results, expected, strict=True)):
                return Norm(name, value, new_axes), step
    return None


def _hypotheses(name: str, quiet: Any, result: Any) -> Iterator[dict[str, Any]]:
    """Yield each `normalize` step that could turn the very quiet signal into the result."""
    rank = quiet.ndim
    spans = [*((axis,) for axis in range(rank - 1, 0, -1)), tuple(range(1, rank)), tuple(range(rank))]
    spans = list(filter(None, dict.fromkeys(spans)))
    for axes, center, under_root, ddof in itertools.product(spans, (True, False), (True, False), (0, 1)):
        deviation = quiet.astype(np.float64) - (quiet.mean(axes, keepdims=True) if center else 0)
        with np.errstate(all="ignore"):
            scale = float(np.linalg.norm(deviation) / np.linalg.norm(result.astype(np.float64)))
        limits_the_gain = _EPSILON_DOMINATES * deviation.std() < scale < _LARGEST_SCALE
        rest = scale**2 - deviation.var() if under_root else scale - deviation.std()
        step = {"step": "normalize", "input": name, "axes": list(axes), "center": center, "ddof": ddof}
        for epsilon in [float(f"{rest:.{digits}g}") for digits in _DIGITS] if limits_the_gain else [0.0]:
            yield step | {"epsilon": epsilon, "epsilon_under_root": under_root}
