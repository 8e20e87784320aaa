"""Writes the nodes and the state of the step graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes.stream.clock import Clock
from gsurg.passes.stream.length import Length
from gsurg.passes.stream.values import Dim, Stream, Window
from gsurg.passes.stream.walk import Walk
from gsurg.surgery.graph.onnx.analysis.slices import TO_THE_END
from gsurg.surgery.graph.onnx.builder import Input
from gsurg.surgery.graph.onnx.graphs import op, subgraphs

Sizes = Sequence[Dim | int | ir.Value]


@dataclass
class State:
    input: ir.Value
    dims: list[Dim]
    current: ir.Value
    """The input with its dynamic sizes, which are 1 in the zeros that a host starts from."""
    next: ir.Value | None = None


@dataclass
class _Buffer:
    """A piece with the frames before it. How many that must be is known only when all its readers are written."""

    state: State
    frames: ir.Value
    cuts: dict[Window, ir.Node]


class Writer(Clock):
    def __init__(self, graph: ir.Graph, walk: Walk) -> None:
        super().__init__(graph)
        self.walk = walk
        self.held: dict[ir.Value, ir.Value] = {}
        """For each value of the offline graph that has no time axis, the step graph's own."""
        self.inputs: dict[ir.Value, ir.Value] = {}
        self.pieces: dict[Stream, ir.Value] = {}
        self.states: list[State] = []
        self.copies: dict[ir.Node, ir.Node] = {}
        """For each node of the offline graph, the one that does its work."""
        self._buffers: dict[Stream, _Buffer] = {}

    def set_piece(self, stream: Stream, piece: ir.Value) -> None:
        self.pieces[stream] = piece

    def same(self, value: ir.Value | None) -> ir.Value | None:
        """Return the step graph's version of a value without a time axis. Constants are shared."""
        return None if value is None else self.held.get(value, value)

    def again(
        self, node: ir.Node, inputs: Sequence[Input], outputs: int = 0, **changes: Any
    ) -> Sequence[ir.Value]:
        """Write the node on other inputs, with some attributes changed. One that is set to None is left out."""
        attributes = dict(node.attributes) | changes
        results = self.ops(op(node), *inputs, outputs=outputs or len(node.outputs), **attributes)
        self.copies[node] = self.written[-1]
        for body in subgraphs(node):
            for inner in body.all_nodes():
                for index, value in enumerate(inner.inputs):
                    inner.replace_input_with(index, self.same(value))
        return results

    def shape(self, sizes: Sizes) -> ir.Value:
        entries = [self._size(each) if isinstance(each, Dim) else each for each in sizes]
        return (
            self.integers(entries) if all(isinstance(each, int) for each in entries) else self.sizes(*entries)
        )

    def _size(self, dim: Dim) -> int | ir.Value:
        result: Any = None if dim.axes and dim.factor == 1 else [dim.factor]
        for value, axis in dim.axes:
            size = self.size(self.inputs[value], axis)
            result = size if result is None else self.op("Mul", size, result)
        return result if dim.axes else dim.factor

    def numbers(self, elements: Any, dtype: np.dtype[Any]) -> ir.Value:
        """Write a tensor of numbers, sizes and lengths."""
        if not any(isinstance(each, Length | Dim) for each in elements.flat):
            return self.constant(np.array(elements.tolist(), dtype))
        flat = self.shape([self.length(each) if isinstance(each, Length) else each for each in elements.flat])
        shaped = flat if elements.ndim == 1 else self.op("Reshape", flat, list(elements.shape))
        return self.cast(shaped, dtype) if dtype != np.int64 else shaped

    def cast(self, x: ir.Value, dtype: np.dtype[Any]) -> ir.Value:
        return self.op("Cast", x, to=int(ir.DataType.from_numpy(dtype)))

    def state(self, dims: Sequence[Dim], dtype: np.dtype[Any]) -> State:
        """Add state that starts as zeros. The caller sets its `next`."""
        value = ir.Value(name=self.names.fresh("state"), type=ir.TensorType(ir.DataType.from_numpy(dtype)))
        current = value
        if any(dim.axes for dim in dims):
            current = self.op("Expand", value, self.shape([dim if dim.axes else 1 for dim in dims]))
        self.states.append(State(value, list(dims), current))
        return self.states[-1]

    def state_like(self, stream: Stream, frames: int) -> State:
        return self.state(self.walk.dims(stream.like, Dim(frames)), self.walk.examples.dtype(stream.like))

    def buffered(self, stream: Stream, window: Window) -> ir.Value:
        """Read a window of a computed stream."""
        late = Window(window.delay - stream.delay, window.history)
        assert late.delay >= 0
        if late == (0, 0):
            return self.pieces[stream]
        if stream not in self._buffers:
            state = self.state_like(stream, 0)
            frames = self.op("Concat", state.current, self.pieces[stream], axis=stream.axis)
            self._buffers[stream] = _Buffer(state, frames, {})
        buffer = self._buffers[stream]
        if late not in buffer.cuts:
            self.ops("Slice", buffer.frames, [0], [-late.delay or TO_THE_END], [stream.axis], outputs=1)
            buffer.cuts[late] = self.written[-1]
        return buffer.cuts[late].outputs[0]

    def close_buffers(self) -> None:
        """Give each buffer the length that its readers need."""
        for stream, buffer in self._buffers.items():
            kept = max(1, *map(sum, buffer.cuts))
            buffer.state.dims[stream.axis] = Dim(kept)
            buffer.state.next = self.slice(buffer.frames, stream.axis, -kept, TO_THE_END)
            for window, cut in buffer.cuts.items():
                cut.replace_input_with(1, self.integers([kept - sum(window)]))
                if window == (0, kept):
                    cut.outputs[0].replace_all_uses_with(buffer.frames)

    def along(self, frames: ir.Value, stream: Stream) -> ir.Value:
        """Shape a list with an entry for each frame so that it broadcasts along the stream's time axis."""
        later = len(self.walk.examples.dims(stream.like)) - stream.axis - 1
        return self.op("Reshape", frames, [-1] + [1] * later) if later else frames

    def filled(self, x: ir.Value, stream: Stream, is_inside: ir.Value, fill: Any) -> ir.Value:
        """Replace the frames that are not inside the clip by `fill`, which is a number or a value."""
        dtype, is_inside = self.walk.examples.dtype(stream.like), self.along(is_inside, stream)
        is_zero = not isinstance(fill, ir.Value) and fill == 0
        fill = self.same(fill) if isinstance(fill, ir.Value) else np.array(fill, dtype)
        # onnxruntime's Where takes three to six times as long as either of these.
        if dtype.kind == "f" and is_zero and stream.is_finite:
            return self.op("Mul", x, self.cast(is_inside, dtype))
        if dtype == np.uint8:
            low, high = (self.op("Where", is_inside, np.array(each, dtype), fill) for each in (0, 255))
            return self.op("Max", self.op("Min", x, high), low)
        return self.op("Where", is_inside, x, fill)

    def take(self, x: ir.Value, stream: Stream, indices: ir.Value, count: ir.Value | int) -> ir.Value:
        """Pick `count` frames. On the last axis, onnxruntime's Gather takes seven times as long as this."""
        everywhere = self.op(
            "Expand", self.along(indices, stream), self.shape(self.walk.dims(stream.like, count))
        )
        return self.op("GatherElements", x, everywhere, axis=stream.axis)
