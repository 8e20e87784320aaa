"""Values whose time axis comes from a length: zeros, masks, positions and tables. They can be made at any delay."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes.stream.length import Length, apply, largest
from gsurg.passes.stream.rules.edges import Frames, fill_of, joined, pad_amounts, slice_bounds, spliced
from gsurg.passes.stream.rules.framewise import NO_RULE
from gsurg.passes.stream.values import ANY_DELAY, Blocked, Edge, Stream, Window
from gsurg.passes.stream.walk import Walk
from gsurg.passes.stream.writer import Writer
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand


def unknown(node: ir.Node, walk: Walk) -> None:
    raise Blocked(NO_RULE)


def uniform(node: ir.Node, walk: Walk) -> None:
    """ConstantOfShape, and an Expand or a Tile of one frame."""
    result, sizes = node.outputs[0], walk.elements(node.inputs[-1])
    [axis], rank = walk.examples.time_axes(result), len(walk.examples.dims(result))
    length = None if sizes is None or len(sizes) < rank - axis else sizes[axis - rank]
    is_filler = isinstance(length, Length) and np.isfinite(largest(length)) and _only_ends_clips(result, walk)
    frame: Any = node.inputs[0]
    edge = walk.edges.get(frame) if is_filler else None
    if op(node) == "ConstantOfShape":
        frame = (
            np.zeros((), np.float32)
            if (value := attribute(node, "value")) is None
            else value.numpy().reshape(())
        )
    else:
        walk.require_held(None if edge else frame)
        if op(node) == "Tile" and any(
            old not in (new, (1,) * len(old))
            for old, new in zip(walk.examples.dims(frame), walk.examples.dims(result), strict=True)
        ):
            raise Blocked("it repeats several frames as often as the clip is long")
    length = _length(result, length, walk)
    if is_filler:
        walk.dims(result)
        once = Frames(1, lambda writer: _expanded(writer, frame, walk.dims(result, 1)), edge or Edge())
        walk.fillers[result] = length, once
    else:
        walk.define(result, _repeated(result, frame, length, walk))


def _only_ends_clips(value: ir.Value, walk: Walk) -> bool:
    """Tell whether nothing reads the value but as the last operand of a Concat that gives a clip."""
    return not value.is_graph_output() and all(
        op(user) == "Concat" and index == len(user.inputs) - 1 and walk.examples.time_axes(user.outputs[0])
        for user, index in value.uses()
    )


def _expanded(writer: Writer, frame: Any, sizes: list[Any]) -> ir.Value:
    return writer.op(
        "Expand", writer.same(frame) if isinstance(frame, ir.Value) else frame, writer.shape(sizes)
    )


def _repeated(like: ir.Value, frame: Any, length: Length, walk: Walk) -> Stream:
    walk.dims(like)

    def read(writer: Writer, stream: Stream, window: Window) -> ir.Value:
        return _expanded(writer, frame, walk.dims(like, writer.count(stream.stride, window.history)))

    return _generated(like, length, read, walk)


def positions(node: ir.Node, walk: Walk) -> None:
    result, limit = node.outputs[0], walk.elements(node.inputs[1])
    [start], [step] = (walk.numbers(value, "start and step") for value in node.inputs[::2])
    if isinstance(start, Length) or isinstance(step, Length):
        raise Blocked("it counts from the clip's end, or in steps that depend on its length")
    length = None
    if limit is not None and isinstance(limit.item(), Length):
        length = apply("max", apply("ceil", apply("div", limit.item() - start, step)), 0)
    dtype = walk.examples.dtype(result)

    def read(writer: Writer, stream: Stream, window: Window) -> ir.Value:
        counted = writer.cast(writer.positions(stream, window), dtype)
        counted = counted if step == 1 else writer.op("Mul", counted, np.array(step, dtype))
        return writer.op("Add", counted, np.array(start, dtype)) if start else counted

    walk.define(result, _generated(result, _length(result, length, walk), read, walk))


def table(node: ir.Node, walk: Walk) -> None:
    """A Slice of as many rows of a table as the clip is long. A longer clip fails, as it does offline."""
    data, result = node.inputs[0], node.outputs[0]
    walk.require_held(data)
    [axis], cuts = walk.examples.time_axes(result), slice_bounds(node, walk, len(walk.examples.dims(result)))
    start, end, step = cuts.pop(axis, (0, 0, 0))
    if cuts or step != 1 or isinstance(start, Length) or start < 0 or not isinstance(end, Length):
        raise Blocked("which rows it takes depends on the clip's length")

    def read(writer: Writer, stream: Stream, window: Window) -> ir.Value:
        return writer.op(
            "Gather",
            writer.same(data),
            writer.op("Add", writer.positions(stream, window), [start]),
            axis=axis,
        )

    walk.define(result, _generated(result, end - start, read, walk))


def padded_constant(node: ir.Node, walk: Walk) -> None:
    """A few frames that are padded by the clip's length on one side, as the factors for a waveform's edge are."""
    data, result = node.inputs[0], node.outputs[0]
    assert data is not None
    [axis] = walk.examples.time_axes(result)
    amounts = pad_amounts(node, walk, len(walk.examples.dims(result)))
    left, right = amounts.pop(axis)
    is_constant = attribute(node, "mode", "constant") == "constant"
    if not is_constant or 0 not in (left, right) or any(each != [0, 0] for each in amounts):
        raise Blocked("its padding depends on the clip's length")
    fill, frames = fill_of(operand(node, 2), walk), joined([data], axis, walk)
    fill = fill if isinstance(fill, ir.Value) else np.array(fill, walk.examples.dtype(result))
    x, count = _repeated(result, fill, left or right, walk), frames.count if frames else 0
    view = spliced(x, 0, count, None, frames, walk) if left else spliced(x, count, 0, frames, None, walk)
    walk.define(result, view)


def _length(result: ir.Value, derived: Any, walk: Walk) -> Length:
    """Return the derived length, or else an input's that the examples show to be the same, as a mask's is."""
    sizes = walk.examples.dims(result)[walk.examples.time_axes(result)[0]]
    found = derived if isinstance(derived, Length) else walk.length_seen(sizes)
    if found is None:
        raise Blocked("its length depends on data")
    return found


def _generated(
    like: ir.Value, length: Length, read: Callable[[Writer, Stream, Window], ir.Value], walk: Walk
) -> Stream:
    stream: Stream = Stream(
        like,
        walk.examples.time_axes(like)[0],
        walk.stride_of(length),
        ANY_DELAY,
        length,
        lambda writer, window: read(writer, stream, window),
    )
    return replace(stream, is_generated=True)
