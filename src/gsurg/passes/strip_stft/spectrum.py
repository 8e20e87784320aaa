"""Finds the values of a graph that are the audio's spectrum, its power or magnitude, or its mel bands."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host import stft
from gsurg.host.formula import Array
from gsurg.host.steps import Step, Steps
from gsurg.passes._shared.signal.flow import Transform
from gsurg.passes.strip_stft.conditioning import conditioning_of
from gsurg.passes.strip_stft.framing import framing_of
from gsurg.passes.strip_stft.recording import MIN_SNR, Recording, agreement
from gsurg.passes.strip_stft.refusal import FailedAt, NoFrontEnd
from gsurg.surgery.graph.onnx.graphs import name_of, op

FEATURES = "features"
_SAME_LEVEL = 1e-4


@dataclass(frozen=True)
class FrontEnd:
    """Host steps that compute the value `cut`, under the name FEATURES."""

    cut: ir.Value
    condition: Step | None
    transform: Step
    normalize: Step | None = None

    @property
    def steps(self) -> list[Step]:
        return [step for step in (self.condition, self.transform, self.normalize) if step]


def spectra_after(transform: Transform, recording: Recording) -> list[FrontEnd]:
    """List, in the graph's order, the values before any logarithm that a host step gives. Raises NoFrontEnd."""
    cuts = [cut for cut in recording.layers.cuts if set(transform) <= set(recording.leading_to([cut]))]
    around = recording.flow.upstream(cuts[:1], lambda node: node not in transform)
    read = recording.flow.feeding(node for node in around if node not in transform)
    if not cuts or recording.source in map(name_of, read):
        raise NoFrontEnd("the audio also goes past it, so no one value holds all that follows", FailedAt.FLOW)
    framing = framing_of(transform, recording)
    before = conditioning_of(framing, recording)
    base = {
        "input": "conditioned" if before.step else recording.source,
        "output": FEATURES,
        "keep_input": False,
    }
    base |= before.padding | {"hop_length": framing.hop, "then": "x"}
    for guess in framing.windows:
        is_plain = guess["n_fft"] == len(guess["window"]) and not (guess["remove_dc"] or guess["preemphasis"])
        step = {"step": "stft" if is_plain else "fbank", **base, **({} if is_plain else guess)}
        step["window"] = guess["window"] * before.gain
        if found := [
            each for cut in cuts if (each := _match(FrontEnd(cut, before.step, step), transform, recording))
        ]:
            return found
    raise NoFrontEnd(
        "nothing after it is the audio's spectrum, its power or its mel bands", FailedAt.SPECTRUM
    )


def _match(guess: FrontEnd, transform: Transform, recording: Recording) -> FrontEnd | None:
    nodes, value = recording.leading_to([guess.cut]), recording.of(guess.cut)
    nodes = nodes[max(map(nodes.index, transform)) + 1 :]
    layers = [node for node in nodes if any(node in each for each in recording.layers.by_depth.values())]
    if layers[1:] or any(op(node).startswith("Log") for node in nodes) or not isinstance(value, np.ndarray):
        return None
    filters = np.squeeze(max(recording.constants(layers), key=np.size, default=0)) if layers else None
    if filters is not None and filters.ndim != 2:
        return None
    audio = Steps(guess.steps[:-1]).before(recording.feeds[0])[guess.transform["input"]]
    for step in _kinds(guess.transform, filters, small_numbers(recording, nodes, "Add")):
        if np.prod(list(_sizes(step, recording, audio).values())) != value.size:
            continue
        level = np.linalg.norm(value.astype(np.float64)) / (np.linalg.norm(stft.bands(step, audio)) or 1)
        if abs(level - 1) > _SAME_LEVEL:  # as when the power is divided by n_fft
            step["window"] = step["window"] * level ** (1 / (step["power"] or 1))
        if found := laid_out(FrontEnd(guess.cut, guess.condition, step), recording):
            return found
    return None


def small_numbers(recording: Recording, nodes: Sequence[ir.Node], kind: str) -> list[float]:
    """List what may be an epsilon among the constants of operators of this kind."""
    constants = recording.constants([node for node in nodes if op(node) == kind])
    return list(
        dict.fromkeys(float(each.item()) for each in constants if each.size == 1 and 0 < each.item() < 1)
    )


def _kinds(base: Step, filters: Array | None, epsilons: list[float]) -> Iterator[Step]:
    """Yield a step for each thing that a value may be: the spectrum, its power or magnitude, or those filtered."""
    bins = base.get("n_fft", len(base["window"])) // 2 + 1
    banks: list[Any] = [(None, bins), (None, bins - 1)]
    if filters is not None:
        banks = [(each, each.shape[1]) for each in (filters, filters.T) if each.shape[1] in (bins, bins - 1)]
    # Dropping the first frame is the same as padding less.
    (left, right), hop = base["pad"], base["hop_length"]
    pads = [[left, right], *[[left - hop, right]] * (left >= hop)]
    for (bank, kept), pad, drop, power in itertools.product(banks, pads, (0, 1), (2.0, 1.0, None)):
        for epsilon in (
            [] if power is None and bank is not None else [*epsilons, 0.0] if power == 1 else [0.0]
        ):
            yield base | {
                "pad": pad,
                "bins": kept,
                "power": power,
                "epsilon": epsilon,
                "filters": bank,
                "drop_frames": drop,
            }


def _sizes(step: Step, recording: Recording, audio: Array) -> dict[str, int]:
    return {
        "batch": recording.clips(0),
        "frames": frame_count(step, audio.shape[-1]),
        "bands": step["bins"] if step["filters"] is None else len(step["filters"]),
        "parts": 2 if step["power"] is None else 1,
    }


def frame_count(step: Step, samples: int) -> int:
    last_start = (step["length"] or samples) + sum(step["pad"]) - len(step["window"])
    return int(last_start // step["hop_length"] + 1 - step["drop_frames"])


def layouts(guess: FrontEnd, recording: Recording) -> Iterator[Step]:
    """Yield the transform with each order of axes under which its result has the shape of the cut."""
    value, step = recording.of(guess.cut), guess.transform
    audio = Steps(filter(None, [guess.condition])).before(recording.feeds[0])[step["input"]]
    sizes = _sizes(step, recording, audio)
    long_axes = [axis for axis, size in enumerate(np.shape(value)) if size > 1]
    for order in itertools.permutations(role for role, size in sizes.items() if size > 1):
        if isinstance(value, np.ndarray) and [sizes[role] for role in order] == [
            value.shape[a] for a in long_axes
        ]:
            chosen: dict[int, str | int] = dict(zip(long_axes, order, strict=True))
            roles = [chosen.get(axis, 1) for axis in range(value.ndim)]
            if "batch" not in roles and roles[0] == 1:
                roles[0] = "batch"
            yield step | {"axes": roles, "type": value.dtype.name}


def laid_out(guess: FrontEnd, recording: Recording) -> FrontEnd | None:
    """Add the order of axes with which the steps reproduce the cut, if there is one."""
    options = (FrontEnd(guess.cut, guess.condition, step) for step in layouts(guess, recording))
    pairs = recording.pairs(guess.cut)
    return next((each for each in options if agreement(each.steps, pairs, FEATURES) >= MIN_SNR), None)
