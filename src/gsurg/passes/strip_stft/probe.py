"""Runs the start of a model on noise, and finds the deepest value that an `stft` host step reproduces."""

from itertools import dropwhile
from typing import Any, cast

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.host.steps import Step
from gsurg.passes._shared.signal import formulas
from gsurg.passes._shared.signal.cut_points import cut_points
from gsurg.passes._shared.signal.flow import GraphView, SignalFlow, names_around
from gsurg.passes._shared.signal.tracer import FormulaTracer, Inexpressible
from gsurg.passes.strip_stft import fit
from gsurg.passes.strip_stft.transform import NoFrontEnd, framing, padding
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.onnx.graphs import ancestors, name_of, op, reads, values_of
from gsurg.surgery.graph.onnx.rows import rows_of
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.session import Probe

_TRANSFORMS = ("Conv", "STFT")
_LAYERS = (*_TRANSFORMS, "ConvTranspose", "Gemm", "LSTM", "MatMul")
_LOUDNESS = (0.1, 1e-4, 0.0)  # quiet and silent audio bring out epsilons and floors
_MOST_CUTS = 48  # more than a front end has, so that little of the model behind it is run


def probe_behind(source: ir.Value, view: GraphView, context: PassContext) -> "FrontEndProbe | None":
    """Probe the graph behind an input, if that reaches an STFT or a convolution."""
    graph, layers = view.model.graph, list[str]()

    def is_past_the_filters(row: Row) -> bool:
        if row.op in _LAYERS:
            layers.append(row.op)
        return layers[1:] not in ([], ["MatMul"])

    values, outputs = {name_of(value): value for value in values_of(graph)}, list(map(name_of, graph.outputs))
    names = cut_points(rows_of(graph, view.model), name_of(source), outputs, is_past_the_filters)
    cuts = [values[name] for name in names[:_MOST_CUTS]]
    cuts = list(dropwhile(lambda cut: op(cut.producer()) not in _TRANSFORMS, cuts))
    try:
        return FrontEndProbe(view, context, source, cuts) if cuts else None
    except RunError:
        return None


class FrontEndProbe:
    def __init__(self, view: GraphView, context: PassContext, source: ir.Value, cuts: list[ir.Value]) -> None:
        """Run the graph from the input `source` up to the cut points, of which the first is the transform's output."""
        self._source, self._cuts = source, cuts
        self.transform = cast(ir.Node, cuts[0].producer())
        model, needed, self._flow = view.model, ancestors(cuts), SignalFlow(view.model.graph)
        self._nodes = [node for node in model.graph if node in needed]
        run = view.session(Probe(fetch=names_around(self._nodes)))
        # The largest batch tells the axes apart, and another length shows whether the audio is cut to a fixed one.
        feeds = sorted(
            context.sampler.feeds_for(context.program),
            key=lambda each: (-len(each[name_of(source)]), -each[name_of(source)].size),
        )
        rng, self._recordings = np.random.default_rng(0), []
        for each, loudness in zip([feeds[0], *[feeds[min(2, len(feeds) - 1)]] * 2], _LOUDNESS, strict=True):
            shape = each[name_of(source)].shape
            audio = loudness * rng.normal(size=shape) * rng.uniform(0.2, 1, (*shape[:-1], 1))
            self._recordings.append(run(each | {name_of(source): audio.astype(np.float32)}))

    def deepest(self, at: str) -> tuple[ir.Value, Step]:
        """Return the last value, up to `at`, that a host step reproduces, and that step. Raises NoFrontEnd."""
        source, transform = name_of(self._source), self.transform
        if self._recordings[0][source].shape[-1] == 1:
            raise NoFrontEnd(
                "the host takes audio with time as its last axis, and this has an axis of 1 after it"
            )
        base = {"step": "stft", "input": source, "output": "", "keep_input": False, "then": "x"}
        base |= framing(transform, self._recordings[0]) | padding(transform, self._runs(transform.inputs[0]))
        matches = [(cut, step) for cut in self._cuts if (step := self._match(cut, base))]
        plain = [(cut, step) for cut, step in matches if at != "spectrum" or step["filters"] is None]
        if not plain:
            raise NoFrontEnd("nothing after it is the audio's spectrum, its power or its mel bands")
        anchor, step = plain[-1]
        if at == "log-mel" and step["power"] is not None:
            for cut in self._cuts[: self._cuts.index(anchor) : -1]:
                then = self._formula(cut, anchor)
                if then is not None and (found := self._laid_out(cut, step | {"then": then})):
                    return cut, found
        return anchor, step

    def _runs(self, value: ir.Value | None) -> list[tuple[Array, Array]]:
        return [(recorded[name_of(self._source)], recorded[name_of(value)]) for recorded in self._recordings]

    def _match(self, cut: ir.Value, base: Step) -> Step | None:
        recorded, needed = self._recordings[0], ancestors([cut])
        nodes = [node for node in self._nodes if node in needed]
        fixed = [(n, recorded[name_of(v)]) for n in nodes for v in reads(n) if v not in self._flow.signal]
        filters = next((np.squeeze(array) for node, array in fixed if op(node) == "MatMul"), None)
        addends = [float(array.item()) for node, array in fixed if op(node) == "Add" and array.size == 1]
        if any(op(node).startswith("Log") for node in nodes) or (filters is not None and filters.ndim != 2):
            return None
        steps = fit.spectra(base, filters, [*(each for each in addends if 0 < each < 1), 0.0])
        return next(filter(None, (self._laid_out(cut, step) for step in steps)), None)

    def _laid_out(self, cut: ir.Value, step: Step) -> Step | None:
        """Add to the step the order of axes with which it reproduces the value, if there is one."""
        runs = self._runs(cut)
        for axes in fit.layouts(step, *runs[0]) if isinstance(runs[0][1], np.ndarray) else ():
            if fit.reproduces(found := step | {"axes": axes, "type": runs[0][1].dtype.name}, runs):
                return found
        return None

    def _formula(self, cut: ir.Value, anchor: ir.Value) -> Any:
        """Return the formula that the graph applies to each band between `anchor` and `cut`, or None."""

        def leaf(value: ir.Value, _: Array) -> str:
            if value is not anchor:
                raise Inexpressible
            return "x"

        recorded = self._recordings[0]
        audio, value = recorded[name_of(self._source)], recorded[name_of(cut)]
        clips = audio.size // audio.shape[-1]
        if not isinstance(value, np.ndarray) or value.size != recorded[name_of(anchor)].size:
            return None
        tracer = FormulaTracer(self._flow, recorded, leaf, lambda each: each is anchor, per_bin=False)
        try:
            return formulas.to_json(tracer.term(cut, np.arange(value.size).reshape(clips, -1)), {"x": "x"})
        except Inexpressible:
            return None
