"""Follows the mel bands further: through formulas such as a logarithm, a normalisation, and constants for each band."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.host.steps import Step, Steps
from gsurg.passes._shared.signal import formulas
from gsurg.passes._shared.signal.tracer import FormulaTracer, Inexpressible
from gsurg.passes.strip_stft.recording import MIN_SNR, Recording, agreement
from gsurg.passes.strip_stft.spectrum import FEATURES, FrontEnd, laid_out, layouts, small_numbers
from gsurg.surgery.graph.ports import Arrays

_UNCHANGED: Step = {
    "step": "normalize_bands",
    "input": FEATURES,
    "lengths": None,
    "frames_of_length": [0, 1],
    "center": False,
    "deviation": None,
    "zero_padding": False,
    "then": "x",
}


def extended(found: FrontEnd, recording: Recording) -> FrontEnd:
    """Move the cut as far on as the host can follow."""
    for further in (_with_formula, _normalised, _with_constants):
        options = (further(found, cut, recording) for cut in reversed(_later_cuts(found, recording)))
        found = next(filter(None, options), found)
    return found


def _later_cuts(found: FrontEnd, recording: Recording) -> list[ir.Value]:
    """List the cuts up to the next layer that still have one element for each band and frame."""
    cuts, size = recording.layers.cuts, recording.of(found.cut).size
    layers = {node for nodes in recording.layers.by_depth.values() for node in nodes}
    layers -= set(recording.leading_to([found.cut]))
    later = (
        cut for cut in cuts[cuts.index(found.cut) + 1 :] if layers.isdisjoint(recording.leading_to([cut]))
    )
    return [cut for cut in later if isinstance(value := recording.of(cut), np.ndarray) and value.size == size]


def _with_formula(found: FrontEnd, cut: ir.Value, recording: Recording) -> FrontEnd | None:
    index = np.arange(recording.of(cut).size).reshape(recording.clips(0), -1)
    then = _formula(found.cut, cut, index, recording, per_bin=False)
    return then and laid_out(FrontEnd(cut, found.condition, found.transform | {"then": then}), recording)


def _with_constants(found: FrontEnd, cut: ir.Value, recording: Recording) -> FrontEnd | None:
    value = recording.of(cut)
    for transform in _layouts(found, cut, recording):
        order = [transform["axes"].index(role) for role in ("frames", "bands")]
        index = np.moveaxis(np.arange(value.size).reshape(value.shape), order, (-2, -1))
        if then := _formula(found.cut, cut, index, recording, per_bin=True):
            normalize = (found.normalize or _UNCHANGED) | {"axes": transform["axes"], "then": then}
            guess = FrontEnd(cut, found.condition, transform, normalize)
            if (
                agreement(guess.steps, recording.pairs(cut)[: 1 if found.normalize else None], FEATURES)
                >= MIN_SNR
            ):
                return guess
    return None


def _formula(start: ir.Value, cut: ir.Value, index: Array, recording: Recording, *, per_bin: bool) -> Any:
    def leaf(value: ir.Value, _: Array) -> str:
        if value is not start:
            raise Inexpressible
        return "x"

    tracer = FormulaTracer(recording.flow, recording.runs[0], leaf, lambda each: each is start, per_bin)
    try:
        return formulas.to_json(tracer.term(cut, index), {"x": "x"})
    except Inexpressible:
        return None


def _layouts(found: FrontEnd, cut: ir.Value, recording: Recording) -> list[Step]:
    steps = layouts(replace(found, cut=cut), recording)
    return [step for step in steps if "frames" in step["axes"] and "bands" in step["axes"]]


def _normalised(found: FrontEnd, cut: ir.Value, recording: Recording) -> FrontEnd | None:
    earlier = set(recording.leading_to([found.cut]))
    nodes = [node for node in recording.leading_to([cut]) if node not in earlier]
    epsilons = small_numbers(recording, nodes, "Add") + [
        node.attributes.get_float("epsilon", 1e-5) for node in nodes if node.op_type.endswith("Normalization")
    ]
    for transform in _layouts(found, cut, recording):
        plain = FrontEnd(cut, found.condition, transform)
        loud, quiet, _ = _with_features(plain, recording.pairs(cut))
        offsets = _offsets(transform) if recording.lengths else []
        steps = _normalisations(transform, epsilons or [0.0], recording.lengths, offsets)
        if not (fitting := _fitting(list(steps), [loud])):
            continue
        if offsets:
            hop = transform["hop_length"]
            ends = {
                recording.samples(0) * 3 // 4 // hop * hop - offset % hop - less
                for offset in offsets
                for less in (0, 1)
            }
            fitting = _fitting(fitting, _with_features(plain, recording.pairs_at(cut, sorted(ends))))
        if fitting:
            # An epsilon shows best on quiet audio, where the graph's own rounding forbids a fixed limit.
            best = max(
                fitting, key=lambda step: sum(agreement([step], [each], FEATURES) for each in (loud, quiet))
            )
            return replace(plain, normalize=best)
    return None


def _with_features(plain: FrontEnd, pairs: Sequence[tuple[Arrays, Array]]) -> list[tuple[Arrays, Array]]:
    return [(Steps(plain.steps).before(feeds), value) for feeds, value in pairs]


def _fitting(steps: Sequence[Step], pairs: Sequence[tuple[Arrays, Array]]) -> list[Step]:
    return [step for step in steps if agreement([step], pairs, FEATURES) >= MIN_SNR]


def _offsets(transform: Step) -> list[int]:
    """List the ways to count frames, each as the offset in `(length + offset) // hop`."""
    hop, size = transform["hop_length"], len(transform["window"])
    return list(dict.fromkeys([0, hop, hop // 2, hop - 1, hop - size, hop - size + sum(transform["pad"])]))


def _normalisations(
    transform: Step, epsilons: list[float], lengths: str | None, offsets: list[int]
) -> Iterator[Step]:
    deviations = itertools.product((0, 1), epsilons, (False, True))
    scalings = [None, *({"ddof": ddof, "epsilon": eps, "under_root": root} for ddof, eps, root in deviations)]
    kinds = [{"center": True, "deviation": each} for each in scalings]
    base = _UNCHANGED | {"axes": transform["axes"]}
    yield from (base | kind for kind in kinds)
    for offset, zero_padding in itertools.product(offsets, (True, False)):
        counted = {
            "lengths": lengths,
            "frames_of_length": [offset, transform["hop_length"]],
            "zero_padding": zero_padding,
        }
        yield from (base | counted | kind for kind in kinds)
        if zero_padding:  # masking alone, with no normalisation
            yield base | counted
