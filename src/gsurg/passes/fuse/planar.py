"""Rewrites one-dimensional convolutions as two-dimensional ones of height 1.

onnxruntime runs those in a blocked layout of channels, with no copy of the input for each tap, and takes in the
residual sum and the activation after them. It pays where few channels run over a long signal.
"""

import onnx_ir as ir

from gsurg.passes._shared.convolutions.convolution import Convolution
from gsurg.passes.fuse.editing import Operand
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()
_BLOCK = 16  # channels in a block of that layout with AVX-512, and a multiple of AVX2's 8
_MOST_CHANNELS, _CHANNELS_PER_TAP = 128, 32
"""With more channels, the matrix product outweighs the copies that this saves."""


@RULES.at("Conv")
def planar_convolution(node: ir.Node, g: Editor) -> Replacement:
    conv = Convolution.of(node, g)
    if conv is None or conv.taps == 1 or conv.stride != 1 or len(conv.weight.uses()) > 1:
        return None
    most = min(_MOST_CHANNELS, _CHANNELS_PER_TAP * conv.taps)
    if any(each % _BLOCK or each > most for each in (conv.inputs, conv.outputs)):
        return None
    x, weight = _lifted(node.inputs[0], g), _lift(conv.weight, g)
    pads = [0, conv.pads[0], 0, conv.pads[1]]
    return _lower(g.op("Conv", x, weight, *node.inputs[2:], dilations=[1, conv.dilation], pads=pads), g)


@RULES.at("Add", "Div", "LeakyRelu", "Mul", "Relu")
def stay_planar(node: ir.Node, g: Editor) -> Replacement:
    """Keep the added axis through the operators between two convolutions, since each change is a copy."""
    long = [each for each in node.inputs if g.shape(each) != ()]
    if not any(_planar_source(each, g) for each in long):
        return None
    if any(g.shape(each) != g.shape(node.outputs[0]) for each in long):
        return None
    return _lower(g.copy(node, *(_lifted(each, g) if each in long else each for each in node.inputs)), g)


def _lifted(x: Operand, g: Editor) -> ir.Value:
    if activation := g.private_producer(x, "LeakyRelu", "Relu"):
        return g.copy(activation, _lifted(activation.inputs[0], g))
    return _planar_source(x, g) or _lift(x, g)


def _planar_source(x: Operand, g: Editor) -> Operand:
    squeeze = g.producer(x, "Squeeze")
    if squeeze and len(g.shape(x) or ()) == 3 and g.known.integers(squeeze, "axes", 1) == [2]:
        return squeeze.inputs[0]
    return None


def _lift(x: Operand, g: Editor) -> ir.Value:
    return g.op("Unsqueeze", x, axes=[2])


def _lower(x: Operand, g: Editor) -> ir.Value:
    return g.op("Squeeze", x, axes=[2])
