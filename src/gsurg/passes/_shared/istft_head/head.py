"""Turns a studied candidate into a host step, and accepts it only if it reproduces every sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host import istft
from gsurg.host.steps import Step
from gsurg.passes._shared.istft_head import sizes
from gsurg.passes._shared.istft_head.candidate import Candidate, Spectrum, Study
from gsurg.passes._shared.istft_head.layout import Part
from gsurg.passes._shared.istft_head.refusal import NoHead, Progress
from gsurg.passes._shared.signal import formulas
from gsurg.passes._shared.signal.flow import Probed
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.verify.metrics import Comparison, compare_runs, worst


@dataclass(frozen=True)
class Head:
    output: ir.Value
    sources: list[ir.Value]
    """The values to cut at. Several are joined along `axis`."""
    axis: int
    step: Step
    """Its `input` and `length` are still to be named."""
    examples: list[Any]
    """What the cut gives on each sample."""
    feeds: Sequence[Arrays]
    length: sizes.Length | None
    match: Comparison
    fell_back: str | None = None
    """Why the cut is at the spectrum, although the projection was asked for."""


def find_head(
    program: Probed, candidate: Candidate, feeds: Sequence[Arrays], at: str, can_grow: bool
) -> Head:
    """Raises NoHead, or TooShort if `can_grow`."""
    run = program.session(Probe(fetch=candidate.values()))
    traces = [run(each) for each in feeds]
    outputs = [trace[name_of(candidate.output)] for trace in traces]
    if not all(isinstance(each, np.ndarray) and each.ndim for each in outputs):
        raise NoHead("it does not lead to a waveform", Progress.FLOW)

    # A batch tells the batch axis from the others, and a long clip tells the middle from the edges.
    telling = max(
        range(len(feeds)), key=lambda i: (outputs[i].size > max(outputs[i].shape) > 32, outputs[i].size)
    )
    study = Study(program, candidate, traces[telling])
    fixed_length = (
        len({output.shape[study.time_axis] for output in outputs if output.ndim > study.time_axis}) == 1
    )
    refusal = NoHead("its spectrum does not keep batch, frames and bins on axes of their own", Progress.HOST)
    for grids, fits in study.transforms(
        fixed_length=fixed_length, can_grow=can_grow and not (fixed_length or study.obstacle)
    ):
        if study.obstacle:
            raise NoHead(
                f"while it is an iSTFT, what follows it cannot move to the host: {study.obstacle}",
                Progress.HOST,
            )
        fell_back = None
        for cut in dict.fromkeys((at, "spectrum")):
            for fit in fits:
                for spectrum, fields in study.spectra(grids, fit, cut):
                    try:
                        _check_joinable(candidate, spectrum.parts, cut)
                        head = _assemble(candidate, study, spectrum, fields, feeds, traces)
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
        raise NoHead("the parts of its spectrum come in different layouts", Progress.HOST)
    for source in sources if cut == "projection" and len(sources) > 1 else ():
        node = source.producer()
        if node is not None and not candidate.flow.is_projection(node):
            raise NoHead(f"part of its spectrum comes from the {describe_node(node)}", Progress.HOST)


def _assemble(
    candidate: Candidate,
    study: Study,
    spectrum: Spectrum,
    fields: dict[str, Any],
    feeds: Sequence[Arrays],
    traces: Sequence[Arrays],
) -> Head:
    parts, output = spectrum.parts, name_of(candidate.output)
    widths = {part.value: part.channels for part in parts}
    offsets = dict(zip(widths, np.cumsum([0, *widths.values()]).tolist(), strict=False))
    axes = parts[0].axes
    axis = axes.index("channels")
    try:
        examples = [np.concatenate([trace[name_of(value)] for value in widths], axis) for trace in traces]
        frames = [istft.by_role(example, list(axes)).shape[1] for example in examples]
    except ValueError:
        raise NoHead("the layout of its spectrum changes with the input", Progress.HOST) from None
    waves = [trace[output] for trace in traces]
    shape = sizes.result_shape(waves, study.time_axis)
    length, trim = sizes.ending(fields, frames, waves, study.time_axis, feeds)

    names = {
        part: chr(ord("a") + index)
        for index, part in enumerate(sorted(parts, key=lambda p: offsets[p.value] + p.start))
    }
    activations = formulas.activations(spectrum.real, spectrum.imag)
    step = {
        "step": "istft",
        "input": "spec",
        "output": output,
        "layout": {
            "axes": list(axes),
            "channels": sum(widths.values()),
            "bins": spectrum.bins,
            "parts": {
                name: {"start": offsets[p.value] + p.start, "step": p.step} for p, name in names.items()
            },
        },
        "activations": {key: formulas.to_json(term, names) for key, term in activations.items()},
        **{key: fields[key] for key in ("n_fft", "hop_length", "window", "gain", "bin_gains", "envelope")},
        "padding": sizes.padding(fields["n_fft"], fields["hop_length"], trim, length),
        "trim": trim,
        "length": length and "length",
        "then": formulas.to_json(study.then, {"wave": "wave"}),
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
    if not all(each.holds(study.min_snr) for each in comparisons):
        raise NoHead(
            f"it is an iSTFT, but the host cannot reproduce it at every size: {match.describe()}",
            Progress.HOST,
        )
    return Head(candidate.output, list(widths), axis, step, examples, feeds, length, match)
