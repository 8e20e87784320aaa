"""Rules for the operators that work on windows: convolutions, pools and resizing."""

from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes.fit_webgpu.layout import size_of
from gsurg.surgery.graph.onnx.analysis.hazards import ACTIVATIONS, has_paired_channels, is_second_activation
from gsurg.surgery.graph.onnx.analysis.slices import TO_THE_END
from gsurg.surgery.graph.onnx.dead_code import is_read
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES = RuleSet()


def _per_axis(node: ir.Node, count: int) -> list[list[int]]:
    """Read strides, dilations, and the padding before and after."""
    if attribute(node, "auto_pad", "NOTSET").startswith("SAME") or attribute(node, "output_shape"):
        raise Decline("its padding is implicit; run same-padding first")
    pads = list(attribute(node, "pads") or [0] * 2 * count)
    return [
        *(list(attribute(node, name) or [1] * count) for name in ("strides", "dilations")),
        pads[:count],
        pads[count:],
    ]


@RULES.at("Conv")
def paired_channels(node: ir.Node, g: Editor) -> Replacement:
    """Add two channels of zeros, to the input and to the weight."""
    if not has_paired_channels(node, g.known):
        return None
    x, weight = node.inputs[:2]
    rank, stored = len(g.shape(weight) or ()), g.known[weight].array
    after = [0, 2, *[0] * (rank - 2)]
    pads = [0] * rank + after
    wider = g.op("Pad", weight, pads) if stored is None else np.pad(stored, [(0, each) for each in after])
    return g.copy(node, g.op("Pad", x, pads), wider, operand(node, 2))


@RULES.at(*ACTIVATIONS)
def second_activation(node: ir.Node, g: Editor) -> Replacement:
    """Keep it from being fused, by two negations that run on the GPU and change no value."""
    if not is_second_activation(node, g.known):
        return None
    return g.copy(node, g.op("Neg", g.op("Neg", node.inputs[0])), *node.inputs[1:])


@RULES.at("ConvTranspose")
def transposed_convolution(node: ir.Node, g: Editor) -> Replacement:
    """Pad equally on both sides and crop the rest afterwards. One with three spatial axes becomes a Conv."""
    count, pads = len(g.shape(node.inputs[1]) or ()) - 2, list(attribute(node, "pads") or ())
    if count == 3:
        return _as_convolution(node, g)
    if pads[: len(pads) // 2] == pads[len(pads) // 2 :]:
        return None
    count = len(pads) // 2
    both = [min(pair) for pair in zip(pads[:count], pads[count:], strict=True)]
    starts, ends = (
        [pad - kept for pad, kept in zip(side, both, strict=True)] for side in (pads[:count], pads[count:])
    )
    result = g.copy(node, *node.inputs, pads=both * 2)
    return g.op("Slice", result, starts, [-each or TO_THE_END for each in ends], range(2, 2 + count))


def _as_convolution(node: ir.Node, g: Editor) -> Replacement:
    """Put zeros between the inputs, and convolve with the mirrored kernel."""
    x, weight, group = node.inputs[0], g.known[node.inputs[1]].array, attribute(node, "group", 1)
    if weight is None:
        raise Decline("its weight is computed")
    strides, dilations, before, after = _per_axis(node, 3)
    spread = g.op(
        "Pad",
        g.op("Unsqueeze", x, axes=[3, 5, 7]),
        [0] * 11 + [strides[0] - 1, 0, strides[1] - 1, 0, strides[2] - 1],
    )
    spread = g.reshape(spread, g.op("Mul", g.op("Shape", x), [1, 1, *strides]))
    reach = [(taps - 1) * dilation for taps, dilation in zip(weight.shape[2:], dilations, strict=True)]
    extra = attribute(node, "output_padding") or [0] * 3
    ends = np.add(reach, extra) - after - strides + 1
    spread = g.op("Pad", spread, [0, 0, *np.subtract(reach, before).tolist(), 0, 0, *ends.tolist()])
    by_group = weight.reshape(group, -1, *weight.shape[1:]).swapaxes(1, 2)[..., ::-1, ::-1, ::-1]
    kernel = np.ascontiguousarray(by_group.reshape(-1, *by_group.shape[2:]))
    return g.op(
        "Conv",
        spread,
        kernel,
        operand(node, 2),
        dilations=dilations,
        group=group,
        kernel_shape=weight.shape[2:],
    )


@RULES.at("AveragePool", "MaxPool")
def uneven_pool(node: ir.Node, g: Editor) -> Replacement:
    """Gather each window, one axis after another."""
    if not attribute(node, "ceil_mode") and max(attribute(node, "dilations") or [1]) == 1:
        return None
    if any(map(is_read, node.outputs[1:])):
        raise Decline("its indices are used")
    x, kernel = node.inputs[0], attribute(node, "kernel_shape")
    for axis, (taps, stride, dilation, before, after) in enumerate(
        zip(kernel, *_per_axis(node, len(kernel)), strict=True), 2
    ):
        size, slack = size_of(x, axis, g), (stride - 1) * attribute(node, "ceil_mode", 0)
        last = g.op("Add", size, [after + slack - (taps - 1) * dilation])
        # The last window may be cut short, but it must start before the padding.
        starts = g.op(
            "Range", g.integers(-before), g.op("Squeeze", g.op("Min", last, size)), g.integers(stride)
        )
        places = g.op("Add", g.op("Unsqueeze", starts, axes=[1]), np.arange(taps) * dilation)
        inside = _is_within(places, 0, size, g)
        later = len(kernel) + 1 - axis
        if op(node) == "MaxPool":  # read padding from within the window, which leaves its maximum as it is
            some = g.op(
                "ReduceMax", g.op("Mul", places, g.op("Cast", inside, to=int(ir.DataType.INT64))), axes=[1]
            )
            windows = g.op("Gather", x, g.op("Where", inside, places, some), axis=axis)
            x = g.op("ReduceMax", windows, axes=[axis + 1], keepdims=0)
            continue
        counted = (
            _is_within(places, -before, g.op("Add", size, [after]), g)
            if attribute(node, "count_include_pad")
            else inside
        )
        weights, counts = (g.op("Cast", each, to=int(ir.DataType.FLOAT)) for each in (inside, counted))
        x = _weighted(
            x, axis, later, places, g.op("Div", weights, g.op("ReduceSum", counts, axes=[1])), node, g
        )
    return [x, *[None] * (len(node.outputs) - 1)]


@RULES.at("Resize")
def antialiased_resize(node: ir.Node, g: Editor) -> Replacement:
    """Gather the inputs under a triangle that is as wide as the reduction, one axis after another."""
    if not attribute(node, "antialias"):
        return None
    x, shape, sizes = node.inputs[0], g.shape(node.inputs[0]), operand(node, 3)
    grid = attribute(node, "coordinate_transformation_mode", "half_pixel")
    is_plain = attribute(node, "mode") == "linear" and grid in ("half_pixel", "pytorch_half_pixel")
    if shape is None or not is_plain or attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Decline("only a linear one with half-pixel coordinates is rewritten")
    scales, wanted = g.small(operand(node, 2)), g.known.sizes(sizes)

    def real(value: Any) -> ir.Value:
        return g.op("Cast", value, to=int(ir.DataType.FLOAT))

    def whole(value: ir.Value) -> ir.Value:
        return g.op("Squeeze", g.op("Cast", value, to=int(ir.DataType.INT64)))

    for index, axis in enumerate(each % len(shape) for each in attribute(node, "axes") or range(len(shape))):
        if (wanted and wanted[index] == shape[axis]) or (
            not sizes and scales is not None and scales[index] == 1
        ):
            continue
        size, given = size_of(x, axis, g), real(g.slice(sizes or node.inputs[2], 0, index, index + 1))
        scale, count = (
            (g.op("Div", given, real(size)), given) if sizes else (given, g.op("Mul", given, real(size)))
        )
        slope, half, one = g.op("Clip", scale, None, g.floats(1)), g.floats(0.5), g.floats(1)
        steps = g.op("Unsqueeze", real(g.op("Range", g.integers(0), whole(count), g.integers(1))), axes=[1])
        centres = g.op("Sub", g.op("Div", g.op("Add", steps, half), scale), half)
        reach = whole(g.op("Ceil", g.op("Div", one, slope)))
        offsets = g.op("Range", g.op("Neg", reach), g.op("Add", reach, g.integers(2)), g.integers(1))
        places = g.op("Add", g.op("Cast", g.op("Floor", centres), to=int(ir.DataType.INT64)), offsets)
        weights = g.op(
            "Relu", g.op("Sub", one, g.op("Mul", g.op("Abs", g.op("Sub", real(places), centres)), slope))
        )
        if attribute(node, "exclude_outside"):
            weights = g.op("Mul", weights, real(_is_within(places, 0, size, g)))
        weights = g.op("Div", weights, g.op("ReduceSum", weights, axes=[1]))
        x = _weighted(x, axis, len(shape) - 1 - axis, places, weights, node, g)
    return x


def _is_within(places: ir.Value, low: int, end: ir.Value, g: Editor) -> ir.Value:
    return g.op("And", g.op("Greater", places, [low - 1]), g.op("Less", places, end))


def _weighted(
    x: ir.Value | None, axis: int, later: int, places: ir.Value, weights: ir.Value, node: ir.Node, g: Editor
) -> ir.Value:
    """Sum the elements at [outputs, taps] places of an axis that has `later` more after it. The edges repeat."""
    inside = g.op("Max", g.op("Min", places, g.op("Sub", size_of(x, axis, g), [1])), [0])
    weights = g.op("Cast", weights, to=int(g.dtype(node.inputs[0]) or ir.DataType.FLOAT))
    weights = g.op("Unsqueeze", weights, axes=list(range(2, 2 + later))) if later else weights
    return g.op(
        "ReduceSum", g.op("Mul", g.op("Gather", x, inside, axis=axis), weights), axes=[axis + 1], keepdims=0
    )
