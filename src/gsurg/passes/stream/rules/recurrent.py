"""Operators whose state sums up all earlier frames: recurrent layers and running sums."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import onnx_ir as ir

from gsurg.passes.stream.clock import INT32
from gsurg.passes.stream.length import apply, require
from gsurg.passes.stream.rules.edges import FAR, silenced
from gsurg.passes.stream.rules.framewise import as_it_is
from gsurg.passes.stream.values import Blocked, Dim, Edge, Stream, Tap, Window
from gsurg.passes.stream.walk import Walk
from gsurg.passes.stream.writer import Writer
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand

_BACKWARD = "it runs backward in time"
_LENGTHS, _STATE = 4, 5
"""The places of `sequence_lens` and of `initial_h` among a recurrent layer's inputs."""


def recurrent(node: ir.Node, walk: Walk) -> None:
    data = node.inputs[0]
    if data in walk.streams and data and walk.streams[data].axis == 1 - attribute(node, "layout", 0):
        return as_it_is(node, walk)
    if attribute(node, "direction", "forward") != "forward":
        raise Blocked(_BACKWARD)
    x, lengths = walk.stream(data), operand(node, _LENGTHS)
    if lengths is not None and lengths in walk.sizes and _covers_the_clip(lengths, x, walk):
        lengths = None
    walk.require_held(lengths, *node.inputs[1:_LENGTHS], *node.inputs[_STATE:])
    require(apply("greater", x.length, 0))
    finals = [value for value in node.outputs[1:] if value.uses() or value.is_graph_output()]
    delay = max(walk.earliest(x), walk.within_clip(x) if finals else 0)
    layer = cache(_Layer(node, replace(x, delay=delay), lengths, bool(finals), walk).write)

    result = node.outputs[0]
    if result.uses() or result.is_graph_output():
        stream = replace(x, like=result, delay=delay, warmup=0, taps=[Tap(x, -math.inf)])
        walk.define(result, walk.compute(stream, lambda writer, _: layer(writer)[0]))
    walk.edges |= dict.fromkeys(finals, Edge(0, (replace(x, delay=delay),)))
    return walk.then(
        lambda writer: writer.held.update(zip(node.outputs[1:], layer(writer)[1:], strict=False))
    )


def _covers_the_clip(lengths: ir.Value, x: Stream, walk: Walk) -> bool:
    """Tell whether a `sequence_lens` that is computed from sizes gives every row the clip's length."""
    in_examples = zip(walk.examples.contents(lengths) or (), walk.in_examples(x.length), strict=False)
    return all((rows == frames).all() for rows, frames in in_examples)


class _Layer:
    """Writes a recurrent layer so that only the frames inside the clip change its state."""

    def __init__(self, node: ir.Node, x: Stream, lengths: ir.Value | None, stops: bool, walk: Walk) -> None:
        """With `stops`, the state must stay as it is after the clip's end."""
        self._node, self._x, self._lengths, self._stops = node, x, lengths, stops
        recurrence = node.inputs[2]
        assert recurrence is not None
        self._dims = [Dim(1), walk.dims(x.like)[1], Dim(walk.examples.dims(recurrence)[2][0])]
        self._dtype = walk.examples.dtype(x.like)
        # A delay of whole pieces never puts the clip's start in the middle of one.
        self._is_aligned = x.delay == 0 or (walk.is_fixed and x.delay % x.stride == 0)

    def write(self, writer: Writer) -> Sequence[ir.Value]:
        node, x, window = self._node, self._x, Window(self._x.delay)
        states = [writer.state(self._dims, self._dtype) for _ in range(2 if op(node) == "LSTM" else 1)]
        # How many frames from this piece's first the clip starts.
        start = writer.op("Add", writer.distance(x.stride, 0), np.array([x.delay], np.int32))
        has_begun = writer.op("Less", start, np.array([0], np.int32))
        before = []
        for index, state in enumerate(states):
            initial = writer.same(operand(node, _STATE + index))
            zero = np.zeros((), self._dtype)
            is_plain = initial is None and not x.delay
            before.append(
                state.current if is_plain else writer.op("Where", has_begun, state.current, initial or zero)
            )

        frames, count = x.read(writer, window), writer.op("Cast", writer.count(x.stride), to=INT32)
        skipped, counts = writer.clip(start, 0, count), None
        if not self._is_aligned:
            frames = self._shifted(writer, frames, "Add", skipped)
        if self._stops or self._lengths or not self._is_aligned:
            counts = self._counts(writer, count, skipped)
        operands = [frames, *map(writer.same, node.inputs[1:_LENGTHS])]
        operands += [None] * (_LENGTHS - len(operands))
        peepholes = [writer.same(operand(node, _STATE + 2))]
        result, *after = writer.again(node, [*operands, counts, *before, *peepholes], 1 + len(states))

        for state, old, new in zip(states, before, after, strict=True):
            state.next = new
            if self._stops and counts is not None:  # a row without frames gets zeros from the runtime
                is_idle = writer.op("Less", writer.op("Reshape", counts, [-1, 1]), np.array(1, np.int32))
                state.next = writer.op("Where", is_idle, old, new)
        result = result if self._is_aligned else self._shifted(writer, result, "Sub", skipped)
        return [result, *(state.next for state in states if state.next)]

    def _counts(self, writer: Writer, count: ir.Value, skipped: ir.Value) -> ir.Value:
        """Write for each row how many of the piece's frames lie inside the clip."""
        x, end = self._x, count
        if self._stops or self._lengths:
            length = writer.distance(x.stride, x.length)
            if self._lengths:
                length = writer.op("Add", writer.distance(x.stride, 0), writer.same(self._lengths))
            end = writer.op("Min", writer.op("Add", length, np.array([x.delay], np.int32)), count)
        inside = writer.op("Max", writer.op("Sub", end, skipped), np.array([0], np.int32))
        return writer.op("Expand", inside, writer.shape([self._dims[1]]))

    def _shifted(self, writer: Writer, frames: ir.Value, direction: str, by: ir.Value) -> ir.Value:
        indices = writer.op(direction, writer.ramp(self._x.stride, Window(0)), by)
        last = writer.op("Cast", writer.count(self._x.stride, -1), to=INT32)
        return writer.op("Gather", frames, writer.clip(indices, 0, last))


def running_sum(node: ir.Node, walk: Walk) -> None:
    data, result = node.inputs[0], node.outputs[0]
    [axis] = walk.numbers(node.inputs[1], "axes")
    if data in walk.streams and data and walk.streams[data].axis != axis % len(walk.examples.dims(data)):
        return as_it_is(node, walk)
    if attribute(node, "reverse"):
        raise Blocked(_BACKWARD)
    x = walk.stream(data)
    silent = silenced(x, walk, before=True, after=False)

    def piece(writer: Writer, delay: int) -> ir.Value:
        # With the total in front, the additions come in the same order as on the whole clip.
        state = writer.state_like(x, 1)
        frames = writer.op("Concat", state.current, silent.read(writer, Window(delay)), axis=x.axis)
        sums = writer.again(node, [frames, np.array(x.axis)], exclusive=None)[0]
        state.next = writer.slice(sums, x.axis, -1, FAR)
        return writer.slice(sums, x.axis, *((0, -1) if attribute(node, "exclusive") else (1, FAR)))

    return walk.define(result, walk.compute(replace(silent, like=result, taps=[Tap(x, -math.inf)]), piece))
