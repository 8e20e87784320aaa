"""Finds the first layers behind an audio input, and records their values on noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.host.steps import Step, Steps
from gsurg.passes._shared.signal.cut_points import cut_points
from gsurg.passes._shared.signal.flow import GraphView, SignalFlow, Transform, names_around
from gsurg.surgery.graph.onnx.graphs import ancestors, name_of, op, reads, values_of
from gsurg.surgery.graph.onnx.rows import rows_of
from gsurg.surgery.graph.ports import Arrays, InputUse
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.samples.values import purpose_of
from gsurg.surgery.verify.metrics import EXACT_SNR, compare

MIN_SNR = 70.0
"""Far above what a wrong guess gives, and below a basis that was computed in float32."""
_LAYERS = frozenset({"Conv", "STFT", "DFT", "MatMul", "Gemm", "Einsum"})
_NO_FRONT_END = frozenset({"ConvTranspose", "GRU", "LSTM", "RNN", "Loop"})
_MOST_LAYERS = 4
"""Pre-emphasis, framing, the transform and the filter bank may each be one."""
_MOST_CUTS = 64  # more than a front end has, so that little of the model behind it is run
_LOUDNESS = (0.1, 1e-4, 0.0)  # quiet and silent audio bring out epsilons and floors
_PCM_LOUDNESS = (3000, 30, 0)
_OFFSET = 0.4  # of the noise's deviation, which shows whether DC is removed


class Layers:
    """The layers that an input's signal reaches, by how many it has passed, and the values to cut at."""

    def __init__(self, view: GraphView, source: ir.Value) -> None:
        graph, self.flow = view.model.graph, SignalFlow(view.model.graph)
        passed, stops = {source: 0}, set[str]()
        self.by_depth: dict[int, list[ir.Node]] = {}
        self.branch: ir.Node | None = None
        """The If that the signal goes into before any layer."""
        for node in graph:
            if not (counts := [passed[value] for value in self.flow.signal_inputs(node) if value in passed]):
                continue
            depth = max(counts) + (op(node) in _LAYERS)
            passed |= dict.fromkeys(node.outputs, depth)
            if depth > _MOST_LAYERS or op(node) in _NO_FRONT_END:
                stops.add(name_of(node.outputs[0]))
            elif op(node) in _LAYERS:
                self.by_depth.setdefault(depth, []).append(node)
            elif op(node) == "If" and not self.by_depth:
                self.branch = self.branch or node
        values, outputs = (
            {name_of(value): value for value in values_of(graph)},
            list(map(name_of, graph.outputs)),
        )
        rows = rows_of(graph, view.model)
        names = cut_points(rows, name_of(source), outputs, lambda row: not stops.isdisjoint(row.outputs))
        self.cuts = [values[name] for name in names if passed.get(values[name])][:_MOST_CUTS]

    def transforms(self) -> list[Transform]:
        """List what may be the Fourier transform: one layer, or one each for the cosines and the sines."""
        return [tuple(nodes) for depth, nodes in self.by_depth.items() if depth < _MOST_LAYERS]


class Recording:
    def __init__(self, view: GraphView, context: PassContext, source: ir.Value, layers: Layers) -> None:
        """Raises RunError."""
        self.source, self.layers, self.flow, self._view = name_of(source), layers, layers.flow, view
        needed = ancestors(layers.cuts)
        self.nodes = [node for node in view.model.graph if node in needed]
        # The largest batch tells the axes apart, and another length shows whether the audio is cut to a fixed one.
        feeds = sorted(
            context.sampler.feeds_for(context.program),
            key=lambda each: (-len(each[self.source]), -each[self.source].size),
        )
        self.time_axis = int(np.argmax(feeds[0][self.source].shape))
        self.lengths = self._lengths_input(context, feeds[0])
        """The input that says how many samples of each clip count, if there is one."""
        run, rng = view.session(Probe(fetch=names_around(self.nodes))), np.random.default_rng(0)
        self.feeds: list[Arrays] = []
        chosen, is_pcm = (
            [feeds[0], *[feeds[min(2, len(feeds) - 1)]] * 2],
            feeds[0][self.source].dtype.kind == "i",
        )
        for each, loudness in zip(chosen, _PCM_LOUDNESS if is_pcm else _LOUDNESS, strict=True):
            old = each[self.source]
            gains = rng.uniform(
                0.2, 1, [1 if axis == self.time_axis else n for axis, n in enumerate(old.shape)]
            )
            audio = loudness * rng.normal(_OFFSET, 1, old.shape) * gains
            self.feeds.append(each | {self.source: audio.astype(old.dtype)})
        if self.lengths is not None:
            self.feeds[1] = self._shortened(self.feeds[1], self.samples(1) * 3 // 4)
        self.runs = [run(each) for each in self.feeds]

    def samples(self, run: int) -> int:
        return int(self.feeds[run][self.source].shape[self.time_axis])

    def clips(self, run: int) -> int:
        return int(self.feeds[run][self.source].size // self.samples(run))

    def of(self, value: ir.Value | None, run: int = 0) -> Any:
        return self.runs[run].get(name_of(value))

    def leading_to(self, values: Sequence[ir.Value]) -> list[ir.Node]:
        needed = ancestors(values)
        return [node for node in self.nodes if node in needed]

    def constants(self, nodes: Sequence[ir.Node]) -> list[Array]:
        return [self.of(value) for node in nodes for value in reads(node) if value not in self.flow.signal]

    def pairs(self, value: ir.Value) -> list[tuple[Arrays, Array]]:
        """Pair each run's inputs with what the value then was. The last is silence."""
        return [(feeds, run[name_of(value)]) for feeds, run in zip(self.feeds, self.runs, strict=True)]

    def pairs_at(self, value: ir.Value, lengths: Sequence[int]) -> list[tuple[Arrays, Array]]:
        """Run the graph again with each of these lengths."""
        run = self._view.session(Probe(fetch=[name_of(value)]))
        feeds = [self._shortened(self.feeds[0], length) for length in lengths]
        return [(each, run(each)[name_of(value)]) for each in feeds]

    def _shortened(self, feeds: Arrays, length: int) -> Arrays:
        assert self.lengths is not None
        return feeds | {self.lengths: np.full_like(feeds[self.lengths], length)}

    def _lengths_input(self, context: PassContext, feeds: Arrays) -> str | None:
        read, uses = {name_of(v) for node in self.nodes for v in reads(node)}, context.program.input_uses()
        for port in context.program.signature().inputs:
            if port.name in read and port.name != self.source and "int" in port.type and port.name in feeds:
                use, shape = uses.get(port.name, InputUse()), feeds[port.name].shape
                if purpose_of(port, use, shape, is_alone=False) == "length":
                    return port.name
        return None


def agreement(steps: Sequence[Step], pairs: Sequence[tuple[Arrays, Array]], output: str) -> float:
    """Return the lowest SNR of what the steps make of each run's inputs, or that of the first run under MIN_SNR."""
    lowest = EXACT_SNR
    for feeds, value in pairs:
        try:
            with np.errstate(all="ignore"):
                lowest = min(lowest, compare("", "", value, Steps(steps).before(feeds)[output]).snr)
        except ValueError:
            return -EXACT_SNR
        if lowest < MIN_SNR:
            break
    return lowest
