"""Padding, cutting and joining along time. Each gives a view, which costs no delay and keeps no copy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes.stream.clock import INT32
from gsurg.passes.stream.length import Length, Size, apply, largest, require
from gsurg.passes.stream.rules.framewise import as_it_is, computed, define_outputs
from gsurg.passes.stream.values import Blocked, Edge, Stream, Tap, Window
from gsurg.passes.stream.walk import Walk
from gsurg.passes.stream.writer import Writer
from gsurg.surgery.graph.onnx.analysis.slices import selected
from gsurg.surgery.graph.onnx.graphs import attribute, operand

FAR = 2**31 - 1
"""A bound from this one on means the end of the axis."""


@dataclass(frozen=True)
class Frames:
    """A fixed number of frames, to go in front of a stream or after it."""

    count: int
    write: Callable[[Writer], ir.Value]
    edge: Edge = field(default_factory=Edge)


def filled(x: Stream, left: int, right: Size, fill: Any, walk: Walk) -> Stream:
    """Pad a stream with a number or a value. A negative amount cuts."""
    is_zero = not isinstance(fill, ir.Value) and fill == 0
    places: list[Size] = []  # the ends of the clip beyond which frames must be replaced
    if left > 0 and not (is_zero and x.starts_silent):
        places.append(0)
    if largest(right) > 0:
        places.append(x.length)

    def masked(writer: Writer, window: Window) -> ir.Value:
        frames = x.read(writer, window)
        tests = [writer.precedes(x, window, place) for place in places]
        if len(tests) == 2:
            return writer.filled(frames, x, writer.op("Xor", *tests), fill)
        if tests:
            return writer.filled(frames, x, writer.op("Not", *tests) if places == [0] else tests[0], fill)
        return frames

    delay = walk.within_clip(x) if x.length in places else x.delay
    # A fill that is computed could be anything. Max pooling is often padded with minus infinity.
    fills_finitely = not places or (not isinstance(fill, ir.Value) and math.isfinite(fill))
    is_finite = fills_finitely and (x.is_finite or len(places) == 2)
    view = replace(x, delay=delay, read=masked, is_finite=is_finite, starts_silent=False)
    if places and is_zero and x in walk.computed:  # state starts as zeros, so one mask serves every reader
        if (key := (x, repr(places))) not in walk.silenced:
            walk.silenced[key] = computed(view, walk)
        view = walk.silenced[key]
    return replace(
        view,
        delay=view.delay - left,
        length=x.length + left + right,
        read=lambda writer, window: view.read(writer, window.later(left)),
        taps=[Tap(x, -left, -left)],
        starts_silent=False,
    )


def silenced(x: Stream, walk: Walk, *, before: bool, after: bool) -> Stream:
    """Return a stream that reads as zeros before the clip, or after it. That is padding, cut off again."""
    left, right = int(before), int(after)
    return replace(filled(filled(x, left, right, 0, walk), -left, 0, 0, walk), length=x.length)


def spliced(
    x: Stream, left: int, right: Size, front: Frames | None, back: Frames | None, walk: Walk
) -> Stream:
    """Pad a stream with given frames. Where there are too few, the outermost one repeats."""
    delay = walk.within_clip(x) if back else x.delay
    if front and front.edge.ends:
        raise Blocked("it puts the clip's end in front of its start")
    for end in back.edge.ends if back else ():
        if isinstance(longer := end.length - x.length, Length):
            raise Blocked("it ends with the last frames of a value of another length")
        delay = max(delay, end.delay + longer)
    parts = [each for each in (front, back) if each]

    def read(writer: Writer, window: Window) -> ir.Value:
        frames = x.read(writer, window := window.later(left))
        indices = writer.ramp(
            x.stride, Window(-window.history - sum(each.count for each in parts), window.history)
        )
        if back:
            after = writer.clip(writer.since(x, window, x.length), 0, back.count - 1)
            after = writer.op("Add", after, np.array(front.count if front else 0, np.int32))
            indices = writer.op("Where", writer.precedes(x, window, x.length), indices, after)
        if front:
            before = writer.clip(writer.since(x, window, -front.count), 0, front.count - 1)
            indices = writer.op("Where", writer.precedes(x, window, 0), before, indices)
        pool = writer.op("Concat", *(each.write(writer) for each in parts), frames, axis=x.axis)
        return writer.take(pool, x, indices, writer.count(x.stride, window.history))

    return replace(
        x,
        delay=delay - left,
        length=x.length + left + right,
        read=read if parts else x.read,
        taps=[Tap(x, -left, -left)],
        warmup=max([x.warmup, *(each.edge.warmup for each in parts)]),
        starts_silent=False,
        is_generated=x.is_generated and all(each.edge == Edge() for each in parts),
    )


def captured(x: Stream, offsets: Sequence[int], walk: Walk) -> Frames:
    """Keep some frames in state as they pass. Negative offsets count from the end."""
    if (is_end := offsets[0] < 0) and max(offsets) >= 0:
        raise Blocked("it takes frames from both ends of the clip")
    # The end may become known only after its frames have passed, so they are also read from history.
    window = Window(walk.within_clip(x), -min(offsets)) if is_end else Window(walk.earliest(x))
    warmup = x.warmup if is_end else math.ceil((max(offsets) + 1 + window.delay) / x.stride)

    @cache
    def write(writer: Writer) -> ir.Value:
        state, place = (
            writer.state_like(x, len(offsets)),
            writer.distance(x.stride, x.length if is_end else 0),
        )
        indices = writer.op("Add", place, np.array(offsets, np.int32) + sum(window))
        inside = writer.clip(
            indices, 0, writer.op("Cast", writer.count(x.stride, window.history - 1), to=INT32)
        )
        frames = writer.take(x.read(writer, window), x, inside, len(offsets))
        state.next = writer.op(
            "Where", writer.along(writer.op("Equal", indices, inside), x), frames, state.current
        )
        return state.next

    return Frames(len(offsets), write, Edge(warmup, (replace(x, delay=window.delay),) if is_end else ()))


def padded(x: Stream, left: int, right: Size, mode: str, walk: Walk, fill: Any = 0) -> Stream:
    """Pad a stream in any mode of ONNX's Pad."""
    if mode == "constant":
        return filled(x, left, right, fill, walk)
    if mode == "wrap" and left > 0:
        raise Blocked("it pads the clip's start with its end")
    if not np.isfinite(most := largest(right)):
        raise Blocked("its padding grows with the clip")
    x, left = filled(x, min(left, 0), 0, 0, walk), max(left, 0)
    needed = {"edge": 1, "wrap": right, "reflect": apply("max", left, right) + 1}[mode]
    require(apply("greater_equal", x.length, needed))
    front = [0] if mode == "edge" else range(left, 0, -1)
    back = {"edge": [-1], "wrap": range(int(most)), "reflect": range(-2, -2 - int(most), -1)}[mode]
    ends = [
        captured(x, offsets, walk) if amount > 0 else None
        for offsets, amount in ((front, left), (back, most))
    ]
    return spliced(x, left, right, ends[0], ends[1], walk)


def pad_amounts(node: ir.Node, walk: Walk, rank: int) -> list[list[Any]]:
    amounts = walk.numbers(node.inputs[1], "amounts")
    axes = walk.numbers(axes_given, "axes") if (axes_given := operand(node, 3)) else range(rank)
    by_axis = {axis % rank: amounts[index :: len(axes)] for index, axis in enumerate(axes)}
    return [by_axis.get(axis, [0, 0]) for axis in range(rank)]


def fill_of(value: ir.Value | None, walk: Walk) -> Any:
    """Return a padding value as a number if it is constant, or else as it is."""
    walk.require_held(value)
    known = walk.examples.contents(value) if value in walk.examples.constants and value else None
    return 0 if value is None else known[0].item() if known and known[0].size == 1 else value


def pad(node: ir.Node, walk: Walk) -> None:
    data, mode = node.inputs[0], attribute(node, "mode", "constant")
    assert data is not None
    amounts = pad_amounts(node, walk, len(walk.examples.dims(data)))
    axis = (walk.streams.get(data) or walk.stream(data)).axis
    (left, right), amounts[axis] = amounts[axis], [0, 0]
    others = [each for side in zip(*amounts, strict=True) for each in side]
    if any(isinstance(each, Length) for each in (left, *others)):
        raise Blocked("the padding in front depends on the clip's length")
    x = walk.streams[data]
    if (left, right) != (0, 0):
        x = padded(walk.stream(data), left, right, mode, walk, fill_of(operand(node, 2), walk))

    def write(writer: Writer, window: Window) -> Sequence[ir.Value]:
        frames = x.read(writer, window)
        return (
            writer.again(node, [frames, others, writer.same(operand(node, 2))]) if any(others) else [frames]
        )

    _define_view(node, walk, x, write, is_plain=not any(others))


def cut(node: ir.Node, walk: Walk) -> None:
    data, result = node.inputs[0], node.outputs[0]
    assert data is not None
    rank, time = len(walk.examples.dims(data)), (walk.streams.get(data) or walk.stream(data)).axis
    axes = walk.numbers(given, "axes") if (given := operand(node, 3)) else None
    if axes is not None and time not in (axis % rank for axis in axes):
        return as_it_is(node, walk)
    cuts = slice_bounds(node, walk, rank)
    start, end, step = cuts.pop(time, (0, FAR, 1))
    if any(isinstance(bound, Length) for bounds in cuts.values() for bound in bounds):
        raise Blocked("it cuts another axis by the clip's length")
    x = walk.stream(data)

    def others(writer: Writer, frames: ir.Value) -> ir.Value:
        starts, ends, steps = zip(*cuts.values(), strict=True) if cuts else ((), (), ())
        return writer.again(node, [frames, starts, ends, list(cuts), steps])[0] if cuts else frames

    if not walk.examples.time_axes(result):
        bounds = [_from_either_end(bound, x) for bound in (start, end)]
        offsets = [
            each - FAR if each > FAR // 2 else each for each in selected(FAR, bounds[0], bounds[1], step)
        ]
        return define_edge(result, x, offsets, others, walk)
    if step < 0:
        raise Blocked("it reverses time")
    if isinstance(start, Length) or start < 0:
        raise Blocked("where it starts depends on the clip's length")
    if not isinstance(end, Length):
        end = x.length + end if end < 0 else x.length if end >= FAR else end
    view = filled(x, -start, 0, 0, walk)
    view = replace(view, length=apply("max", apply("sub", apply("min", end, x.length), start), 0))
    walk.within_clip(view)
    if step > 1:
        view = windowed(view, 1, step, lambda writer, frames, _: _every(writer, frames, x.axis, step), walk)
    return _define_view(
        node, walk, view, lambda writer, at: [others(writer, view.read(writer, at))], not cuts
    )


def slice_bounds(node: ir.Node, walk: Walk, rank: int) -> dict[int, tuple[Any, Any, int]]:
    starts, ends = (walk.numbers(value, "bounds") for value in node.inputs[1:3])
    axes = walk.numbers(given, "axes") if (given := operand(node, 3)) else range(len(starts))
    steps = walk.numbers(given, "steps") if (given := operand(node, 4)) else [1] * len(starts)
    return {axis % rank: (a, b, step) for axis, a, b, step in zip(axes, starts, ends, steps, strict=True)}


def define_edge(
    result: ir.Value,
    x: Stream,
    offsets: Sequence[int],
    finish: Callable[[Writer, ir.Value], ir.Value],
    walk: Walk,
) -> None:
    """Define a value that is made of a few of the first or last frames of a stream."""
    if not offsets:
        raise Blocked("it takes no frames at all")
    frames = captured(x, offsets, walk)
    require(apply("greater_equal", x.length, max(max(offsets) + 1, -min(offsets))))
    walk.edges[result] = frames.edge
    walk.then(lambda writer: writer.held.update({result: finish(writer, frames.write(writer))}))


def _from_either_end(bound: Size, x: Stream) -> int:
    if not isinstance(bound, Length):
        return int(bound)
    if isinstance(offset := bound - x.length, Length):
        raise Blocked("where it cuts depends on the clip's length")
    return int(offset) if offset < 0 else FAR


def _every(writer: Writer, frames: ir.Value, axis: int, step: int) -> ir.Value:
    return writer.op("Slice", frames, [0], [FAR], [axis], [step])


def concatenate(node: ir.Node, walk: Walk) -> None:
    parts, axis = list(filter(None, node.inputs)), walk.examples.time_axes(node.outputs[0])[0]
    if attribute(node, "axis") % len(walk.examples.dims(node.outputs[0])) != axis:
        return as_it_is(node, walk)
    [place, *more] = [index for index, value in enumerate(parts) if value in walk.streams]
    if more:
        raise Blocked("it puts one clip after another")
    filler = walk.fillers.get(parts[-1]) if place == len(parts) - 2 else None
    front = joined(parts[:place], axis, walk)
    back = filler[1] if filler else joined(parts[place + 1 :], axis, walk)
    left = front.count if front else 0
    right: Size = filler[0] if filler else back.count if back else 0
    return walk.define(node.outputs[0], spliced(walk.stream(parts[place]), left, right, front, back, walk))


def joined(parts: Sequence[ir.Value], axis: int, walk: Walk) -> Frames | None:
    """Join values without a time axis into the frames that pad a stream."""
    walk.require_held(*(value for value in parts if value not in walk.edges))
    counts = {sum(each) for each in zip(*(walk.examples.dims(value)[axis] for value in parts), strict=True)}
    if len(counts) > 1:
        raise Blocked("the number of frames that it adds is not fixed")
    edges = [walk.edges.get(value, Edge()) for value in parts]
    if not any(counts):
        return None
    return Frames(
        counts.pop(),
        lambda writer: writer.op("Concat", *map(writer.same, parts), axis=axis),
        Edge(max(each.warmup for each in edges), tuple(end for each in edges for end in each.ends)),
    )


def windowed(
    x: Stream,
    extent: int,
    hop: int,
    write: Callable[[Writer, ir.Value, int], ir.Value],
    walk: Walk,
    *,
    gain: int = 1,
    **result: Any,
) -> Stream:
    """Compute `gain` frames from each window of `extent` frames of `x`, at every `hop`.

    `write` gets the frames that a piece's windows cover, and the result's delay. `result` has any further fields.
    """
    fields = {
        "stride": x.stride * gain / hop,
        "delay": -(-(x.delay + extent - hop) // hop) * gain,
        "length": ((x.length - extent) // hop + 1) * gain,
        "taps": [Tap(x, 0, extent - 1, hop)],
    }

    def piece(writer: Writer, delay: int) -> ir.Value:
        return write(writer, x.read(writer, Window(delay // gain * hop - extent + hop, extent - hop)), delay)

    return walk.compute(replace(x, **fields | result), piece)


def _define_view(
    node: ir.Node,
    walk: Walk,
    x: Stream,
    write: Callable[[Writer, Window], Sequence[ir.Value]],
    is_plain: bool,
) -> None:
    if is_plain:
        walk.define(node.outputs[0], x)
    else:
        define_outputs(node, walk, replace(x, taps=[Tap(x)]), write)
