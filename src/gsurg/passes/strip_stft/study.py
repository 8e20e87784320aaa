"""Runs a model's front on probes, and finds the deepest value that a host step reproduces."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.passes._shared.signal import formulas
from gsurg.passes._shared.signal.cut_points import gates
from gsurg.passes._shared.signal.elements import Inexpressible, Tracer
from gsurg.passes._shared.signal.flow import Flow, Probed
from gsurg.passes.strip_stft import fit
from gsurg.passes.strip_stft.transform import NoFrontEnd, framing, padding
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.onnx.graphs import ancestors, name_of, op, reads, values_of
from gsurg.surgery.graph.onnx.rows import rows_of
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.session import Probe

_TRANSFORMS = ("Conv", "STFT")
_LOUDNESS = (0.1, 1e-4, 0.0)
_MOST_GATES = 48


class Study:
    def __init__(
        self,
        view: Probed,
        context: PassContext,
        source: ir.Value,
        transform: ir.Node,
        cuts: list[ir.Value],
    ) -> None:
        self.transform, self._source, self._cuts = transform, source, cuts
        model = view.model
        self._flow, self._opset = Flow(model.graph), model.opset_imports.get("", 0)
        nodes = ancestors(cuts)
        self._nodes = [node for node in model.graph if node in nodes]
        run = view.session(
            Probe(fetch=list({name_of(v): 0 for n in self._nodes for v in (*reads(n), *n.outputs) if v.name}))
        )
        feeds = sorted(
            context.sampler.feeds_for(context.program),
            key=lambda each: (-len(each[name_of(source)]), -each[name_of(source)].size),
        )
        rng, self._traces = np.random.default_rng(0), []
        for each, loudness in zip([feeds[0], *[feeds[min(2, len(feeds) - 1)]] * 2], _LOUDNESS, strict=True):
            shape = each[name_of(source)].shape
            audio = loudness * rng.normal(size=shape) * rng.uniform(0.2, 1, (*shape[:-1], 1))
            self._traces.append(run(each | {name_of(source): audio.astype(np.float32)}))

    @classmethod
    def of(cls, view: Probed, context: PassContext, source: ir.Value) -> "Study | None":
        model, mixers = view.model, list[str]()

        def is_past_the_filters(row: Any) -> bool:
            mixers.extend(
                [row.op] if row.op in (*_TRANSFORMS, "ConvTranspose", "Gemm", "LSTM", "MatMul") else []
            )
            return len(mixers) > 2 or (len(mixers) == 2 and mixers[1] != "MatMul")

        values = {name_of(value): value for value in values_of(model.graph)}
        names = gates(
            rows_of(model.graph, model),
            name_of(source),
            list(map(name_of, model.graph.outputs)),
            is_past_the_filters,
        )
        cuts = [values[name] for name in names[:_MOST_GATES]]
        transform = next((node for cut in cuts if (node := cut.producer()) and op(node) in _TRANSFORMS), None)
        if transform is None:
            return None
        try:
            return cls(view, context, source, transform, cuts[cuts.index(transform.outputs[0]) :])
        except RunError:
            return None

    def deepest(self, at: str) -> tuple[ir.Value, fit.Step]:
        if self._traces[0][name_of(self._source)].shape[-1] == 1:
            raise NoFrontEnd(
                "the host takes audio with time as its last axis, and this has an axis of 1 after it"
            )
        base = {
            "step": "stft",
            "input": name_of(self._source),
            "output": "",
            "keep_input": False,
            "then": "x",
        }
        base |= framing(self.transform, self._traces[0]) | padding(
            self.transform, self._runs(self.transform.inputs[0])
        )
        plain = [
            (cut, step)
            for cut in self._cuts
            for step in self._matches(cut, base)
            if at != "spectrum" or step["filters"] is None
        ]
        if not plain:
            raise NoFrontEnd("nothing after it is the audio's spectrum, its power or its mel bands")
        anchor, step = plain[-1]
        if at == "log-mel" and step["power"] is not None:
            for cut in self._cuts[: self._cuts.index(anchor) : -1]:
                if (then := self._formula(cut, anchor)) is not None:
                    for found in self._laid_out(cut, step | {"then": then}):
                        return cut, found
        return anchor, step

    def _runs(self, value: ir.Value | None) -> list[tuple[Array, Array]]:
        return [(trace[name_of(self._source)], trace[name_of(value)]) for trace in self._traces]

    def _matches(self, cut: ir.Value, base: fit.Step) -> Iterator[fit.Step]:
        trace, needed = self._traces[0], ancestors([cut])
        nodes = [node for node in self._nodes if node in needed]
        fixed = [(n, trace[name_of(v)]) for n in nodes for v in reads(n) if v not in self._flow.signal]
        filters = next((np.squeeze(array) for node, array in fixed if op(node) == "MatMul"), None)
        epsilons = [
            float(a.item()) for node, a in fixed if op(node) == "Add" and a.size == 1 and 0 < a.item() < 1
        ]
        if any(op(node).startswith("Log") for node in nodes) or (filters is not None and filters.ndim != 2):
            return
        steps = (
            found
            for step in fit.spectra(base, filters, [*epsilons, 0.0])
            for found in self._laid_out(cut, step)
        )
        yield from filter(None, [next(steps, None)])

    def _laid_out(self, cut: ir.Value, step: fit.Step) -> Iterator[fit.Step]:
        runs = self._runs(cut)
        for axes in fit.layouts(step, *runs[0]) if isinstance(runs[0][1], np.ndarray) else ():
            found = step | {"axes": axes, "type": runs[0][1].dtype.name}
            if fit.reproduces(found, runs):
                yield found

    def _formula(self, cut: ir.Value, anchor: ir.Value) -> Any:
        """What the graph does to each band between the two."""

        def leaf(value: ir.Value, _: Array) -> str:
            if value is not anchor:
                raise Inexpressible
            return "x"

        trace = self._traces[0]
        audio, value = trace[name_of(self._source)], trace[name_of(cut)]
        clips = audio.size // audio.shape[-1]
        if not isinstance(value, np.ndarray) or value.size != trace[name_of(anchor)].size:
            return None
        tracer = Tracer(self._flow, trace, self._opset, leaf, lambda each: each is anchor, per_bin=False)
        try:
            return formulas.to_json(tracer.term(cut, np.arange(value.size).reshape(clips, -1)), {"x": "x"})
        except Inexpressible:
            return None
