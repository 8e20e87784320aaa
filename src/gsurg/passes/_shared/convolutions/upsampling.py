"""Rewrites a strided ConvTranspose in its polyphase form, on ONNX."""

import onnx_ir as ir

from gsurg.passes._shared.convolutions.convolution import Convolution
from gsurg.passes._shared.convolutions.polyphase import Polyphase
from gsurg.surgery.graph.onnx.analysis.slices import TO_THE_END
from gsurg.surgery.graph.onnx.graphs import attribute
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()
_MOST_OUTPUTS = 128
"""With more channels, onnxruntime's own ConvTranspose is as fast."""


@RULES.at("ConvTranspose")
def polyphase(node: ir.Node, g: Editor) -> Replacement:
    conv = Convolution.of(node, g)
    return as_convolution(node, g) if conv is not None and conv.outputs <= _MOST_OUTPUTS else None


def as_convolution(node: ir.Node, g: Editor, *, only_whole: bool = False) -> Replacement:
    """With `only_whole`, leave a kernel alone that would have to be padded, and so grow."""
    conv, weight = Convolution.of(node, g), g.stored(node.inputs[1])
    if conv is None or weight is None or conv.dilation != 1 or len(conv.weight.uses()) > 1:
        return None
    [extra] = attribute(node, "output_padding") or [0]
    form = Polyphase(conv.taps, conv.stride, (conv.pads[0], conv.pads[1] - extra))
    if not form.applies or (only_whole and conv.taps % conv.stride):
        return None
    shape = ir.Shape([conv.outputs * conv.stride, conv.inputs, form.short_taps])
    kernel = g.constant(ir.LazyTensor(lambda: ir.Tensor(form.kernel(weight.numpy())), weight.dtype, shape))
    biases = []
    if conv.bias is not None:
        repeated = g.op("Expand", g.op("Reshape", conv.bias, [-1, 1]), [1, conv.stride])
        biases.append(g.op("Reshape", repeated, [-1]))
    phases = g.op("Conv", node.inputs[0], kernel, *biases, pads=[form.padding] * 2)
    # -1 fails on an empty batch, and onnxruntime puts it in wherever only one size is computed.
    batch, length = g.size(node.inputs[0], 0), g.size(phases, 2)
    phases = g.op("Reshape", phases, g.sizes(batch, conv.outputs, conv.stride, length))
    interleaved = g.op("Transpose", phases, perm=[0, 1, 3, 2])
    signal = g.op("Reshape", interleaved, g.sizes(batch, conv.outputs, g.op("Mul", length, [conv.stride])))
    return g.slice(signal, 2, form.trim[0], -form.trim[1] or TO_THE_END)
