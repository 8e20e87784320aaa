"""`same-padding` on ONNX. The engine folds the pad amounts that exporters compute."""

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.cleanup.affine import pad_into_conv
from gsurg.passes._shared.cleanup.no_ops import zero_width_pad
from gsurg.passes.same_padding import split_padding
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.facts import static
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, nested_graphs, op
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet, rewrite
from gsurg.surgery.run.context import PassContext

_RULES = RuleSet()
_RULES.at("Pad")(zero_width_pad)


def run(model: ir.Model, context: PassContext) -> None:
    rewrite(model, _RULES, context, max_growth_mb=0, merge=False)
    if context.target == "webgpu":
        _state_kernel_shapes(model, context)


def _state_kernel_shapes(model: ir.Model, context: PassContext) -> None:
    """Give each Conv a kernel_shape, without which onnxruntime-web fills in no defaults and fails."""
    known = Analysis.of(model)
    for node in (node for graph in nested_graphs(model.graph) for node in graph if op(node) == "Conv"):
        if "kernel_shape" not in node.attributes and (kernel := static(known.shape(node.inputs[1]))[2:]):
            node.attributes["kernel_shape"] = ir.AttrInt64s("kernel_shape", kernel)
            context.changed("kernel-shape", [name_of(node.outputs[0])])


@_RULES.at("Conv")
def zero_padding_into_conv(node: ir.Node, g: Editor) -> Replacement:
    pad = g.producer(node.inputs[0], "Pad")
    return pad_into_conv(node, g) if pad and attribute(pad, "mode", "constant") == "constant" else None


@_RULES.at("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool")
def explicit_padding(node: ir.Node, g: Editor) -> Replacement:
    mode = attribute(node, "auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return None
    kernel = attribute(node, "kernel_shape") or static(g.shape(node.inputs[1]))[2:]
    if not kernel or attribute(node, "output_shape"):
        raise Decline("its kernel's size is unknown, or its output's size is given outright")
    strides, dilations = (attribute(node, name) or [1] * len(kernel) for name in ("strides", "dilations"))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    sizes = (g.shape(node.inputs[0]) or [None] * (len(kernel) + 2))[2:]

    if node.op_type == "ConvTranspose":
        extra = attribute(node, "output_padding") or [0] * len(kernel)
        totals = [span + more - stride for span, more, stride in zip(spans, extra, strides, strict=True)]
        if min(totals) < 0:
            raise Decline("its stride is longer than its kernel, where runtimes disagree on the padding")
    elif all(stride == 1 or isinstance(size, int) for stride, size in zip(strides, sizes, strict=True)):
        ends = [
            (n - 1) % step + 1 if isinstance(n, int) else 1 for n, step in zip(sizes, strides, strict=True)
        ]
        totals = [max(span - end, 0) for span, end in zip(spans, ends, strict=True)]
    else:
        padded = _pad_by_length(node, spans, strides, mode == "SAME_LOWER", g)
        return _without_auto_pad(node, padded, None, g)
    pairs = [split_padding(total, extra_first=mode == "SAME_LOWER") for total in totals]
    return _without_auto_pad(node, node.inputs[0], [pair[side] for side in (0, 1) for pair in pairs], g)


def _without_auto_pad(node: ir.Node, x: ir.Value | None, pads: list[int] | None, g: Editor) -> Replacement:
    # "Same" fixes the output's size whatever ceil_mode says.
    attributes = dict(node.attributes) | {"auto_pad": None, "ceil_mode": None, "pads": pads}
    return g.ops(node.op_type, x, *node.inputs[1:], outputs=len(node.outputs), **attributes)


def _pad_by_length(
    node: ir.Node, spans: list[int], strides: list[int], extra_first: bool, g: Editor
) -> ir.Value:
    """Write a Pad that computes its amounts, since with a stride they depend on the input's length."""
    x, dtype = node.inputs[0], g.dtype(node.inputs[0])
    if node.op_type == "AveragePool" and not attribute(node, "count_include_pad"):
        raise Decline("its padding depends on the length, and a Pad before it would count in the average")
    if g.opset < 12 or len(node.outputs) > 1 or dtype is None or not dtype.is_floating_point():
        raise Decline("its padding depends on the length, which needs opset 12, a float input and no indices")
    steps, reach = g.integers([1, 1, *strides]), g.integers([0, 0, *(span - 1 for span in spans)])
    last = g.op("Mod", g.op("Sub", g.op("Shape", x), g.integers(1)), steps)
    total = g.op("Max", g.op("Sub", reach, last), g.integers(0))
    smaller = g.op("Div", total, g.integers(2))
    halves = smaller, g.op("Sub", total, smaller)
    fill = g.constant(np.array(-np.inf, dtype.numpy())) if node.op_type == "MaxPool" else None
    return g.op("Pad", x, g.sizes(*(halves[::-1] if extra_first else halves)), fill)
