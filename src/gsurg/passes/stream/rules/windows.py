"""Operators that compute each frame from a window of frames, whose older part is their state."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from gsurg.passes.stream.clock import INT64
from gsurg.passes.stream.length import Length, Size, apply, require
from gsurg.passes.stream.rules.edges import define_edge, fill_of, filled, padded, windowed
from gsurg.passes.stream.rules.framewise import as_it_is, frame_by_frame
from gsurg.passes.stream.values import Blocked, Stream, Tap, Window
from gsurg.passes.stream.walk import Walk
from gsurg.passes.stream.writer import Writer
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand

_LARGEST_DIVISOR = 4096
"""The largest denominator tried when a Resize's float scale is read as a fraction."""


class _Geometry(NamedTuple):
    """How a kernel moves along time."""

    extent: int
    hop: int
    left: int
    right: Size
    other_pads: list[int]
    """The node's padding, with none along time."""


def _geometry(node: ir.Node, x: Stream, kernel: list[int], walk: Walk) -> _Geometry:
    count, time, mode = len(kernel), x.axis - 2, attribute(node, "auto_pad", "NOTSET")
    hops, dilations = (attribute(node, name) or [1] * count for name in ("strides", "dilations"))
    extents = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    pads: list[Any] = list((attribute(node, "pads") if mode == "NOTSET" else None) or [0] * 2 * count)
    for axis in range(count) if "SAME" in mode else ():
        sizes = set(walk.examples.dims(x.like)[axis + 2])
        if axis != time and len(sizes) > 1 and hops[axis] > 1:
            raise Blocked("its padding depends on a dynamic size")
        size: Any = x.length if axis == time else min(sizes)
        total = apply("max", (size - 1) // hops[axis] * hops[axis] + extents[axis] - size, 0)
        pads[axis] = (total + (mode == "SAME_LOWER")) // 2
        pads[count + axis] = apply("sub", total, pads[axis])
    left, right, pads[time], pads[count + time] = pads[time], pads[count + time], 0, 0
    if isinstance(left, Length):
        raise Blocked("the padding in front depends on the clip's length")
    return _Geometry(extents[time], hops[time], left, right, pads)


def convolution(node: ir.Node, walk: Walk) -> None:
    if not (x := along_time(node, walk)):
        return
    weight = node.inputs[3 if op(node) == "QLinearConv" else 1]
    assert weight is not None
    kernel = _geometry(node, x, [each[0] for each in walk.examples.dims(weight)[2:]], walk)
    zero = 0 if op(node) == "Conv" else fill_of(operand(node, 2), walk)
    x = filled(x, kernel.left, kernel.right, zero, walk)
    require(apply("greater_equal", x.length, kernel.extent))

    def write(writer: Writer, frames: ir.Value, _: int) -> ir.Value:
        operands = [frames, *map(writer.same, node.inputs[1:])]
        return writer.again(node, operands, pads=kernel.other_pads, auto_pad=None)[0]

    walk.define(node.outputs[0], windowed(x, kernel.extent, kernel.hop, write, walk, like=node.outputs[0]))


def along_time(node: ir.Node, walk: Walk) -> Stream | None:
    """Return the input of a layer with a kernel. If time is only its batch, stream it as it is and return None."""
    data = node.inputs[0]
    if data in walk.streams and data and walk.streams[data].axis == 0:
        as_it_is(node, walk)
        return None
    walk.require_held(*node.inputs[1:])
    if (x := walk.stream(data)).axis == 1:
        raise Blocked("it takes frames for channels")
    return x


def pool(node: ir.Node, walk: Walk) -> None:
    if not (x := along_time(node, walk)):
        return
    if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
        raise Blocked("its indices count from the clip's start")
    shape, dtype = list(attribute(node, "kernel_shape")), walk.examples.dtype(x.like)
    extent, hop, left, right, other_pads = _geometry(node, x, shape, walk)
    length = (x.length + left + right - extent) // hop + 1
    overhang = hop - 1 if attribute(node, "ceil_mode") else 0
    if overhang:  # the last window may be cut short, but it must start before the padding
        length = (
            apply("min", (x.length + left + right - extent + overhang) // hop, (x.length + left - 1) // hop)
            + 1
        )
    require(apply("greater_equal", x.length + left + right, extent))
    lowest = -np.inf if dtype.kind == "f" else np.iinfo(dtype).min
    view = filled(x, left, right + overhang, lowest if op(node) == "MaxPool" else 0, walk)
    counts_padding = attribute(node, "count_include_pad")
    is_uneven = op(node) == "AveragePool" and (overhang or (not counts_padding and (left, right) != (0, 0)))

    def write(writer: Writer, frames: ir.Value, delay: int) -> ir.Value:
        result = writer.again(node, [frames], 1, pads=other_pads, auto_pad=None)[0]
        if not is_uneven:
            return result
        # Divide by the share of each window that counts.
        window = Window(delay * hop - extent + hop + left, extent - hop)
        places = (-left, x.length + right) if counts_padding else (0, x.length)
        counted = writer.cast(writer.op("Xor", *(writer.precedes(x, window, each) for each in places)), dtype)
        along = {
            name: [each[x.axis - 2]] for name in ("strides", "dilations") if (each := attribute(node, name))
        }
        rows = writer.op("Reshape", counted, [1, 1, -1])
        share = writer.op("AveragePool", rows, kernel_shape=[shape[x.axis - 2]], **along)
        share = writer.op("Max", writer.op("Reshape", share, [-1]), np.array(1 / extent, dtype))
        return writer.op("Div", result, writer.along(share, x))

    is_finite = view.is_finite and op(node) != "MaxPool"
    fields = {"like": node.outputs[0], "length": length, "is_finite": is_finite}
    walk.define(node.outputs[0], windowed(view, extent, hop, write, walk, **fields))


def stft(node: ir.Node, walk: Walk) -> None:
    walk.require_held(*node.inputs[1:])
    if (x := walk.stream(node.inputs[0])).axis == 0:
        return as_it_is(node, walk)
    [hop], window = walk.numbers(node.inputs[1], "hop and size"), operand(node, 2)
    extent = walk.examples.dims(window)[0][0] if window else walk.numbers(operand(node, 3), "hop and size")[0]
    require(apply("greater_equal", x.length, extent))

    def write(writer: Writer, frames: ir.Value, _: int) -> ir.Value:
        return writer.again(node, [frames, *map(writer.same, node.inputs[1:])])[0]

    return walk.define(node.outputs[0], windowed(x, extent, hop, write, walk, like=node.outputs[0]))


def resize(node: ir.Node, walk: Walk) -> None:
    x, result = walk.stream(node.inputs[0]), node.outputs[0]
    factor, by_scales = _resize_factor(node, x, walk)
    up, down = factor.numerator, factor.denominator
    context = _resize_context(node, factor) * down
    view = padded(x, context, context + down - 1, "edge", walk) if context else x
    is_power_of_two = up.bit_count() == 1  # float32 then holds every position exactly
    if attribute(node, "mode", "nearest") != "nearest" and not is_power_of_two:
        walk.drifting.append(node)
    margin, sizes = context * up // down, walk.dims(result)

    def write(writer: Writer, frames: ir.Value, _: int) -> ir.Value:
        if by_scales and down == 1:
            resized = writer.again(node, [frames, None, writer.same(node.inputs[2])])[0]
        else:  # a fraction as a float could lose the last frame
            sizes[x.axis] = writer.count(x.stride * factor, 2 * margin)
            resized = writer.again(node, [frames, None, None, writer.shape(sizes)], axes=None)[0]
        return writer.slice(resized, x.axis, margin, -margin) if margin else resized

    fields = {
        "like": result,
        "length": x.length * up // down,
        "taps": [Tap(x, -context * up, context * up + down - 1, down, up)],
    }
    walk.define(result, windowed(view, down + 2 * context, down, write, walk, gain=up, **fields))


def _resize_factor(node: ir.Node, x: Stream, walk: Walk) -> tuple[Fraction, bool]:
    """Return the frames that a Resize gives for each that it takes, and whether its scales say that."""
    rank, sizes = len(walk.examples.dims(x.like)), operand(node, 3)
    axes = [axis % rank for axis in attribute(node, "axes") or range(rank)]
    if x.axis not in axes:
        return Fraction(1), sizes is None
    if sizes is None:
        scale = walk.numbers(operand(node, 2), "scales")[axes.index(x.axis)]
        if not isinstance(scale, Length):
            return Fraction(scale).limit_denominator(_LARGEST_DIVISOR), True
    elif (wanted := walk.elements(sizes)) is not None and isinstance(
        length := wanted[axes.index(x.axis)], Length
    ):
        factor = Fraction(*(walk.examples.dims(each)[x.axis][0] for each in (node.outputs[0], x.like)))
        excess = length * factor.denominator - x.length * factor.numerator
        if excess == 0 or (isinstance(excess, Length) and not walk.in_examples(excess).any()):
            if excess != 0:  # the two come from different inputs, so they are compared at run time
                walk.equal_lengths.append((length * factor.denominator, x.length * factor.numerator))
            return factor, False
    raise Blocked("its scale depends on the clip's length")


def _resize_context(node: ir.Node, factor: Fraction) -> int:
    """Count the groups of frames on either side that interpolation reads."""
    mode = attribute(node, "mode", "nearest")
    grid = attribute(node, "coordinate_transformation_mode", "half_pixel")
    if factor == 1:
        return 0
    if grid not in ("half_pixel", "pytorch_half_pixel", "asymmetric") and not (
        grid == "half_pixel_symmetric" and factor.denominator == 1
    ):
        raise Blocked(f"with {grid}, the place of every frame depends on the clip's length")
    if attribute(node, "antialias") or (mode == "cubic" and attribute(node, "exclude_outside")):
        raise Blocked("it reweights its kernel at the clip's edges")
    rounding = attribute(node, "nearest_mode", "round_prefer_floor")
    repeats = mode == "nearest" and (
        rounding == "floor" if grid == "asymmetric" else rounding.startswith("round")
    )
    if mode == "cubic":
        return 2
    return 0 if factor.numerator == 1 or (repeats and factor.denominator == 1) else 1


def gather(node: ir.Node, walk: Walk) -> None:
    data, indices = node.inputs
    assert data is not None and indices is not None
    rank = len(walk.examples.dims(data))
    if data not in walk.streams or walk.streams[data].axis != attribute(node, "axis", 0) % rank:
        return frame_by_frame(node, walk)
    x, result = walk.stream(data), node.outputs[0]
    if indices in walk.streams:
        return _framing(node, x, walk.stream(indices), walk)
    offsets = [
        each - x.length if isinstance(each, Length) else each for each in walk.numbers(indices, "indices")
    ]
    if any(isinstance(each, Length) for each in offsets):
        raise Blocked("which frames it takes depends on the clip's length")
    sizes = walk.dims(result)
    return define_edge(
        result, x, offsets, lambda writer, frames: writer.op("Reshape", frames, writer.shape(sizes)), walk
    )


def _framing(node: ir.Node, x: Stream, indices: Stream, walk: Walk) -> None:
    """A Gather whose indices advance with time, as `unfold` and `repeat_interleave` export."""
    examples = walk.examples.contents(indices.like) if indices.is_generated else None
    ratio, bounds = x.stride / indices.stride, []
    hop, gain = ratio.numerator, ratio.denominator
    for each in sorted(examples or (), key=np.size)[-2:]:
        by_time = np.moveaxis(each, indices.axis, -1)
        offsets = by_time - np.arange(by_time.shape[-1]) // gain * hop
        bounds.append((int(offsets.min()), int(offsets.max())))
    if len(set(bounds)) != 1 or indices.like in walk.examples.from_data:
        raise Blocked("it picks frames from anywhere in the clip")
    low, high = bounds[0]

    def write(writer: Writer, frames: ir.Value, delay: int) -> ir.Value:
        start = writer.op("Add", writer.passed(x.stride), [low - delay // gain * hop])
        local = writer.op("Sub", writer.op("Cast", indices.read(writer, Window(delay)), to=INT64), start)
        last = writer.count(x.stride, high - low - hop)
        return writer.again(node, [frames, writer.clip(local, 0, last, np.int64)])[0]

    view = filled(x, -low, 0, 0, walk)
    fields = {
        "like": node.outputs[0],
        "axis": x.axis + indices.axis,
        "length": indices.length,
        "delay": max(-(-(view.delay + high - low + 1 - hop) // hop), -(-walk.earliest(indices) // gain))
        * gain,
        "taps": [Tap(x, low * gain, high * gain, hop, gain)],
    }
    walk.define(node.outputs[0], windowed(view, high - low + 1, hop, write, walk, gain=gain, **fields))
