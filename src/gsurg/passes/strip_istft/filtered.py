"""Finds a head with a filter after its iSTFT. In a multi-band vocoder, that filter also joins the bands."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from gsurg.host import fir
from gsurg.host.formula import Array
from gsurg.host.steps import Step
from gsurg.passes._shared.istft_head import sizes
from gsurg.passes._shared.istft_head.head import Head
from gsurg.passes._shared.istft_head.refusal import FailedAt, NoHead
from gsurg.passes._shared.istft_head.search import HeadSearch
from gsurg.passes._shared.signal import formulas
from gsurg.passes._shared.signal.flow import GraphView, SignalFlow, names_around
from gsurg.passes._shared.signal.operators import moves_data
from gsurg.passes._shared.signal.tracer import FormulaTracer, Inexpressible
from gsurg.surgery.graph.onnx.graphs import name_of, op
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.verify.metrics import compare_runs

_MOST_LAYERS = 3  # upsampling, the bands' filters, and one to spare
_MOST_BANDS = 32
"""With more channels, a convolution belongs to the network or to the iSTFT itself."""


def all_heads(search: HeadSearch, program: Program, view: GraphView) -> list[Head]:
    """Find the head behind each output that has one, with or without a filter."""
    heads, flow = search.heads(program, view), SignalFlow(view.model.graph)
    for output in dict.fromkeys(view.model.graph.outputs):
        layers = [] if any(head.output is output for head in heads) else _last_convolutions(flow, output)
        for layer, wave in [(each, read) for each in layers for read in _before_padding(flow, each)]:
            try:
                for inner in search.heads(program, view, [wave]):
                    heads.append(
                        _with_filter(inner, _Tail(view, flow, layers[0], output, wave), search, program)
                    )
            except NoHead as refusal:
                search.refuse(output, layer, refusal)
            if heads and heads[-1].output is output:
                search.forget([output, *flow.feeding(layers), wave])
                break
    return heads


def _before_padding(flow: SignalFlow, layer: ir.Node) -> list[ir.Value]:
    """List what the layer reads, and before that what the graph may have padded for it."""
    [read] = flow.signal_inputs(layer)
    node = read.producer()
    return [read, *(flow.signal_inputs(node)[:1] if node and moves_data(node) else ())]


def _last_convolutions(flow: SignalFlow, output: ir.Value) -> list[ir.Node]:
    """List the convolutions in a row that lead to the output, the last first."""
    found: list[ir.Node] = []
    while len(found) < _MOST_LAYERS:
        layers = flow.nearest_layers(flow.feeding(found[-1:]) or [output])
        if len(layers) != 1 or op(layers[0]) not in ("Conv", "ConvTranspose") or flow.feeding(layers)[1:]:
            break
        found += layers
    return found


class _Tail:
    """The graph from a waveform in bands to an output: linear up to the layer `last`, and a formula after it."""

    def __init__(
        self, view: GraphView, flow: SignalFlow, last: ir.Node, output: ir.Value, wave: ir.Value
    ) -> None:
        self._view, self._flow, self._last, self.output, self.wave = view, flow, last, output, wave

    def record(self, feeds: Sequence[Arrays]) -> list[Arrays]:
        names = [name_of(self.wave), *names_around(self._flow.between((self._last,), self.output))]
        return list(map(self._view.session(Probe(fetch=list(dict.fromkeys(names)))), feeds))

    def fit(self, feeds: Arrays, recorded: Arrays) -> Step | None:
        """Measure the filter by its impulse responses. Return None if they do not fit into this sample."""
        wave, output = recorded[name_of(self.wave)], recorded[name_of(self.output)]
        clips, bands, samples = wave.shape[0], wave.shape[1 % wave.ndim], wave.shape[-1]
        if wave.ndim < 3 or bands > _MOST_BANDS or output.size != clips * max(output.shape):
            raise NoHead("what follows its iSTFT is no filter that gives one waveform", FailedAt.HOST)
        then, index = self._formula(recorded, clips)
        linear = name_of(self._last.outputs[0])
        run = self._view.session(Probe(fetch=[linear], override={name_of(self.wave): wave}))

        def respond(band: int | None, place: int = samples // 2) -> Array:
            impulse = np.zeros_like(wave)
            impulse[0, band or 0, ..., place] = band is not None
            return np.asarray(
                run(feeds | {name_of(self.wave): impulse})[linear].ravel()[index[0]], np.float64
            )

        silence = respond(None)
        responses = np.stack([respond(band) - silence for band in range(bands)])
        support = np.flatnonzero(responses.any(0))
        later = np.flatnonzero(
            np.stack([respond(band, samples // 2 + 1) - silence for band in range(bands)]).any(0)
        )
        if not (support.size and later.size) or support[0] == 0 or later[-1] == len(silence) - 1:
            return None
        up = max(int(later[0] - support[0]), 1)
        return {
            "step": "fir",
            "input": name_of(self.output),
            "taps": formulas.listed(responses[:, support[0] : support[-1] + 1]),
            "up": up,
            "delay": up * (samples // 2) - int(support[0]),
            "extra": len(silence) - up * samples,
            "bias": float(silence[len(silence) // 2]),
            "then": then,
        }

    def _formula(self, recorded: Arrays, clips: int) -> tuple[object, Array]:
        """Return the formula after the last layer, and the [clips, samples] elements of that layer which it reads."""
        read: list[Array] = []
        linear, output = self._last.outputs[0], recorded[name_of(self.output)]

        def leaf(value: ir.Value, index: Array) -> str:
            if value is not linear:
                raise Inexpressible(f"it also depends on {name_of(value)!r}")
            read.append(index)
            return "wave"

        index = np.moveaxis(np.arange(output.size).reshape(output.shape), int(np.argmax(output.shape)), -1)
        tracer = FormulaTracer(self._flow, recorded, leaf, lambda each: each is linear, per_bin=False)
        try:
            term = tracer.term(self.output, index.reshape(clips, -1))
        except Inexpressible as error:
            raise NoHead(f"what follows its filter cannot move to the host: {error}", FailedAt.HOST) from None
        if not read:
            raise NoHead("the output does not depend on it", FailedAt.FLOW)
        return formulas.to_json(term, {"wave": "wave"}), read[0]


def _with_filter(head: Head, tail: _Tail, search: HeadSearch, program: Program) -> Head:
    output = name_of(tail.output)
    for feeds in _ever_longer(head, search, program):
        runs = tail.record(feeds)
        longest = max(range(len(runs)), key=lambda each: runs[each][name_of(tail.wave)].shape[-1])
        if not (step := tail.fit(feeds[longest], runs[longest])):
            continue
        outputs = [each[output] for each in runs]
        time_axis = int(np.argmax(outputs[longest].shape))
        step["result"] = {"shape": sizes.result_shape(outputs, time_axis), "type": outputs[0].dtype.name}
        waves = [
            wave.reshape(np.prod(wave.shape[:-1]), wave.shape[-1])
            for wave in (each[name_of(tail.wave)] for each in runs)
        ]
        for mode in ("constant", "reflect", "edge"):
            step["pad_mode"] = mode
            results = [fir.fir(step, {output: wave}) for wave in waves]
            table = compare_runs([""] * len(runs), [{output: each} for each in outputs], results)
            if all(each.holds() for row in table for each in row):
                break
        else:
            break
        in_rows = {"output": output, "result": head.step["result"] | {"shape": ["batch", "samples"]}}
        return replace(head, output=tail.output, step=head.step | in_rows, fir=step)
    raise NoHead(
        "what follows its iSTFT is no linear filter with zeros, mirrored or repeated samples beyond the ends",
        FailedAt.HOST,
    )


def _ever_longer(head: Head, search: HeadSearch, program: Program) -> Iterator[Sequence[Arrays]]:
    yield head.feeds
    for longer in (1, 2):
        yield [*head.feeds, *search.feeds(program, longer)]
