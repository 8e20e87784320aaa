"""Operators that add each frame's result into a longer stretch. Their state is the sums that are not finished."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from gsurg.passes.stream.length import Length, largest
from gsurg.passes.stream.rules.edges import FAR, silenced
from gsurg.passes.stream.rules.windows import along_time
from gsurg.passes.stream.values import Blocked, Stream, Tap, Window
from gsurg.passes.stream.walk import Walk
from gsurg.passes.stream.writer import Writer
from gsurg.surgery.graph.onnx.graphs import attribute, operand


class _Spread(NamedTuple):
    """Where along time the result of each frame goes."""

    extent: int
    hop: int
    crop: int
    """What is dropped in front."""
    length: Length

    @property
    def overlap(self) -> int:
        return max(self.extent - self.hop, 0)


def transposed_convolution(node: ir.Node, walk: Walk) -> None:
    if not (x := along_time(node, walk)):
        return
    weight, bias = node.inputs[1], operand(node, 2)
    assert weight is not None
    kernel, time = [each[0] for each in walk.examples.dims(weight)[2:]], x.axis - 2
    hops, dilations = (attribute(node, name) or [1] * len(kernel) for name in ("strides", "dilations"))
    extents = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    extra = list(attribute(node, "output_padding") or [0] * len(kernel))
    pads, mode = list(attribute(node, "pads") or [0] * 2 * len(kernel)), attribute(node, "auto_pad", "NOTSET")
    if "SAME" in mode:
        totals = [max(extent + more - hop, 0) for extent, more, hop in zip(extents, extra, hops, strict=True)]
        fronts = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
        pads = fronts + [total - front for total, front in zip(totals, fronts, strict=True)]
    extent, hop, cropped = extents[time], hops[time], pads[time :: len(kernel)]
    spread = _Spread(extent, hop, cropped[0], (x.length - 1) * hop + extent + extra[time] - sum(cropped))
    pads[time :: len(kernel)], extra[time] = [0, 0], max(hop - extent, 0)

    def write(writer: Writer, frames: ir.Value) -> ir.Value:
        operands = [frames, *map(writer.same, node.inputs[1:])]
        return writer.again(node, operands, pads=pads, output_padding=extra, auto_pad=None)[0]

    _overlap_add(node, x, spread, write, walk, bias)


def fold(node: ir.Node, walk: Walk) -> None:
    """Col2Im, as the overlap-add of an iSTFT exports."""
    x, image = walk.stream(node.inputs[0]), walk.numbers(node.inputs[1], "sizes")
    block, [axis] = walk.numbers(node.inputs[2], "sizes"), walk.examples.time_axes(node.outputs[0])
    time, pads = axis - 2, list(attribute(node, "pads") or [0] * 2 * len(block))
    hop, dilation = ((attribute(node, name) or [1] * len(block))[time] for name in ("strides", "dilations"))
    spread = _Spread((block[time] - 1) * dilation + 1, hop, pads[time], image[time])
    columns = (image[time] + sum(pads[time :: len(block)]) - spread.extent) // hop + 1
    if x.axis != 2 or time < 0 or (walk.in_examples(columns) != walk.in_examples(x.length)).any():
        raise Blocked("its columns mix time with another axis")
    pads[time :: len(block)] = [0, 0]

    def write(writer: Writer, frames: ir.Value) -> ir.Value:
        sizes = [*image[:time], writer.count(x.stride * hop, spread.overlap), *image[time + 1 :]]
        return writer.again(node, [frames, writer.shape(sizes), block], pads=pads)[0]

    _overlap_add(node, x, spread, write, walk, None)


def _overlap_add(
    node: ir.Node,
    x: Stream,
    spread: _Spread,
    write: Callable[[Writer, ir.Value], ir.Value],
    walk: Walk,
    bias: ir.Value | None,
) -> None:
    """`write` gives a hop for each frame that it gets, and then the overlap."""
    (extent, hop, crop, length), result = spread, node.outputs[0]
    [axis], rank = walk.examples.time_axes(result), len(walk.examples.dims(result))
    reaches_past_end = largest(x.length * -hop + length + crop) > 0
    silent = silenced(x, walk, before=bool(spread.overlap), after=reaches_past_end)
    delay = walk.earliest(silent)

    def piece(writer: Writer, _: int) -> ir.Value:
        sums = write(writer, silent.read(writer, Window(delay)))
        if not spread.overlap:
            return sums
        state = writer.state_like(stream, spread.overlap)
        amounts = writer.shape([*[0] * (rank + axis), writer.count(stream.stride), *[0] * (rank - axis - 1)])
        sums = writer.op("Add", sums, writer.op("Pad", state.current, amounts))
        state.next = writer.slice(sums, axis, -spread.overlap, FAR)
        if bias is not None:  # the next piece adds it again
            state.next = writer.op(
                "Sub", state.next, writer.op("Reshape", writer.same(bias), [-1] + [1] * (rank - 2))
            )
        return writer.slice(sums, axis, 0, -spread.overlap)

    stream = replace(
        silent,
        like=result,
        axis=axis,
        stride=x.stride * hop,
        delay=delay * hop + crop,
        warmup=0,
        length=length,
        taps=[Tap(x, crop + min(hop - extent, 0), crop, 1, hop)],
    )
    walk.define(result, walk.compute(stream, piece))
