"""Turns a probed candidate into a host step, and accepts it only if it reproduces every sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host import istft
from gsurg.host.steps import Step
from gsurg.passes._shared.istft_head import sizes
from gsurg.passes._shared.istft_head.candidate import Candidate, CandidateProbe, Spectrum
from gsurg.passes._shared.istft_head.layout import Part
from gsurg.passes._shared.istft_head.refusal import FailedAt, NoHead
from gsurg.passes._shared.signal import formulas
from gsurg.passes._shared.signal.flow import GraphView
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.verify.metrics import Comparison, compare_runs, worst

_LONGER_THAN_A_BATCH = 32  # time is taken to be the longest axis, which is safe only beyond a usual batch


@dataclass(frozen=True)
class Head:
    """An iSTFT head that was found: the part of a graph from `sources` to `output`."""

    output: ir.Value
    sources: list[ir.Value]
    """The values to cut at. Several are joined along `axis`."""
    axis: int
    step: Step
    """The `istft` host step. The pass names its `input` and `length`."""
    examples: list[Any]
    """The joined sources on each sample."""
    feeds: Sequence[Arrays]
    length: sizes.Length | None
    match: Comparison
    """The worst agreement between the step and the graph."""
    fell_back: str | None = None
    """Why the cut is at the spectrum, although the projection was asked for."""
    fir: Step | None = None
    """The filter between the iSTFT and `output`, if there is one."""


def find_head(
    view: GraphView, candidate: Candidate, feeds: Sequence[Arrays], at: str, can_grow: bool
) -> Head:
    """Describe the candidate as a head. Raises NoHead if it is none, or TooShort if `can_grow`."""
    run = view.session(Probe(fetch=candidate.values()))
    runs = [run(each) for each in feeds]
    outputs = [each[name_of(candidate.output)] for each in runs]
    if not all(isinstance(each, np.ndarray) and each.ndim for each in outputs):
        raise NoHead("it does not lead to a waveform", FailedAt.FLOW)

    # A batch tells the batch axis from the others, and a long clip tells the middle from the edges.
    ranks = [(each.size > max(each.shape) > _LONGER_THAN_A_BATCH, each.size) for each in outputs]
    probe = CandidateProbe(view, candidate, runs[ranks.index(max(ranks))])
    fixed_length = len({each.shape[probe.time_axis] for each in outputs if each.ndim > probe.time_axis}) == 1
    can_grow = can_grow and not (fixed_length or probe.obstacle)
    refusal = NoHead("its spectrum does not keep batch, frames and bins on axes of their own", FailedAt.HOST)
    for grids, fits in probe.fitting_layouts(fixed_length=fixed_length, can_grow=can_grow):
        if probe.obstacle:
            reason = f"while it is an iSTFT, what follows it cannot move to the host: {probe.obstacle}"
            raise NoHead(reason, FailedAt.HOST)
        fell_back = None
        for cut in dict.fromkeys((at, "spectrum")):
            for fit in fits:
                for spectrum in probe.spectra(grids, fit, cut):
                    try:
                        _check_joinable(candidate, spectrum.parts, cut)
                        head = _assemble(probe, spectrum, feeds, runs)
                    except NoHead as error:
                        refusal = error
                        continue
                    return replace(head, fell_back=fell_back)
            fell_back = str(refusal)
        break
    raise refusal


def _check_joinable(candidate: Candidate, parts: list[Part], cut: str) -> None:
    sources = list(dict.fromkeys(part.value for part in parts))
    if not parts or len({part.axes for part in parts}) > 1:
        raise NoHead("the parts of its spectrum come in different layouts", FailedAt.HOST)
    for source in sources if cut == "projection" and len(sources) > 1 else ():
        node = source.producer()
        if node is not None and not candidate.flow.is_projection(node):
            raise NoHead(f"part of its spectrum comes from the {describe_node(node)}", FailedAt.HOST)


def _assemble(probe: CandidateProbe, spectrum: Spectrum, feeds: Sequence[Arrays], runs: list[Arrays]) -> Head:
    candidate, fields, parts = probe.candidate, spectrum.fields, spectrum.parts
    output = name_of(candidate.output)
    widths = {part.value: part.channels for part in parts}
    offsets = dict(zip(widths, np.cumsum([0, *widths.values()]).tolist(), strict=False))
    axes = parts[0].axes
    axis = axes.index("channels")
    try:
        examples = [np.concatenate([each[name_of(value)] for value in widths], axis) for each in runs]
        frames = [istft.by_role(example, list(axes)).shape[1] for example in examples]
    except ValueError:
        raise NoHead("the layout of its spectrum changes with the input", FailedAt.HOST) from None
    waves = [each[output] for each in runs]
    shape = sizes.result_shape(waves, probe.time_axis)
    length, trim = sizes.ending(fields, frames, waves, probe.time_axis, feeds)

    starts = {part: offsets[part.value] + part.start for part in parts}
    names = {part: chr(ord("a") + index) for index, part in enumerate(sorted(parts, key=starts.__getitem__))}
    activations = formulas.activations(spectrum.real, spectrum.imag)
    step = {
        "step": "istft",
        "input": "spec",
        "output": output,
        "layout": {
            "axes": list(axes),
            "channels": sum(widths.values()),
            "bins": spectrum.bins,
            "parts": {name: {"start": starts[part], "step": part.step} for part, name in names.items()},
        },
        "activations": {key: formulas.to_json(term, names) for key, term in activations.items()},
        **{key: fields[key] for key in ("n_fft", "hop_length", "window", "gain", "bin_gains", "envelope")},
        "padding": sizes.padding(fields["n_fft"], fields["hop_length"], trim, length),
        "trim": trim,
        "length": length and "length",
        "then": formulas.to_json(probe.then, {"wave": "wave"}),
        "result": {"shape": shape, "type": waves[0].dtype.name},
        "frames_per_latent": sizes.frames_per_latent(candidate.output, frames, feeds),
    }

    results = [
        istft.istft(step, {"spec": example} | ({"length": length.of(each)} if length else {}))
        for example, each in zip(examples, feeds, strict=True)
    ]
    comparisons = list(chain(*compare_runs([""] * len(waves), [{output: wave} for wave in waves], results)))
    match = worst(comparisons)
    assert match is not None
    if not all(each.holds(probe.min_snr) for each in comparisons):
        reason = f"it is an iSTFT, but the host cannot reproduce it at every size: {match.describe()}"
        raise NoHead(reason, FailedAt.HOST)
    return Head(candidate.output, list(widths), axis, step, examples, feeds, length, match)
