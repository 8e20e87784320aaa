"""Rewrites long convolutions over many channels so that they take half the multiplications.

Winograd's F(4, 4) gives four outputs of a four-tap filter from seven products instead of sixteen. A longer
kernel is a row of such filters, each a tile further on, so the products are again a convolution: one for each
of seven groups. A dilated kernel works on each phase of the signal by itself, and the phases join the batch.
"""

import math

import numpy as np
import onnx_ir as ir

from gsurg.passes.fuse.convolution import Convolution
from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES = RuleSet()
_TILE = 4
_POINTS = np.array([0, 1, -1, 2, -2, 0.5])
"""Polynomials are evaluated at these and at infinity. Small points keep the rounding error near that of a sum."""
_PRODUCTS = 2 * _TILE - 1

_FEWEST_TAPS, _FEWEST_TILES = 7, 32
_FEWEST_CHANNELS, _CHANNELS_PER_PHASE = 128, 25
"""With fewer taps, tiles or channels, the transforms cost as much as the products save."""
_MOST_CHANNELS, _MOST_CHANNELS_TIMES_PHASES = 1024, 2560
"""Wide layers see short signals, and each phase reads all the weights again."""


def _evaluation(terms: int) -> Array:
    """Return the matrix, [points, terms], that maps a polynomial's coefficients to its values."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


@RULES.at("Conv")
def winograd(node: ir.Node, g: Editor) -> Replacement:
    conv = Convolution.of(node, g)
    if conv is None or not _pays(conv):
        return None
    phases, filters = conv.dilation, math.ceil(conv.taps / _TILE)
    step, length = _TILE * phases, (g.shape(node.outputs[0]) or (0, 0, None))[2]
    if isinstance(length, int) and length < _FEWEST_TILES * step:
        raise Decline("its input is too short for Winograd's method to pay")

    # Beyond the convolution's own padding, enough for the last tile and for the kernel's last filter.
    right = conv.pads[1] + step - 1 + (filters * _TILE - conv.taps) * phases
    spread = _by_phase(np.linalg.inv(_evaluation(_PRODUCTS)).T, phases)[:, None, None]
    rows = g.op("Unsqueeze", node.inputs[0], axes=[1])
    tiles = g.op("Conv", rows, g.floats(spread), strides=[1, step], pads=[0, conv.pads[0], 0, right])
    tiles = g.op("Reshape", tiles, g.sizes(-1, _PRODUCTS * conv.inputs, g.size(tiles, 3)))

    products = g.op("Conv", tiles, _kernel(conv, filters, g), _bias(conv, g), group=_PRODUCTS)
    # -1 fails on an empty batch, and onnxruntime puts it in wherever only one size is computed.
    batch, count = g.size(node.inputs[0], 0), g.size(products, 2)
    products = g.op(
        "Reshape", products, g.sizes(batch, phases * _PRODUCTS, g.op("Mul", count, [conv.outputs]))
    )
    # With a third axis, no quantizer takes it for a layer's weight.
    collect = g.floats(_by_phase(_evaluation(_TILE), phases)[None])
    result = g.op("MatMul", g.op("Transpose", products, perm=[0, 2, 1]), collect)

    change = g.integers([sum(conv.pads) - (conv.taps - 1) * phases])
    end = g.op("Add", g.size(node.inputs[0], 2), change)
    signal = g.op("Reshape", result, g.sizes(batch, conv.outputs, g.op("Mul", count, [step])))
    return g.op("Slice", signal, [0], end, [2])


def _pays(conv: Convolution) -> bool:
    fewest = max(_FEWEST_CHANNELS, _CHANNELS_PER_PHASE * conv.dilation)
    most = min(_MOST_CHANNELS, _MOST_CHANNELS_TIMES_PHASES // conv.dilation)
    is_in_range = all(fewest <= each <= most for each in (conv.inputs, conv.outputs))
    return is_in_range and conv.stride == 1 and conv.taps >= _FEWEST_TAPS


def _by_phase(matrix: Array, phases: int) -> Array:
    """Repeat [products, samples] for interleaved phases, as [phases * products, samples * phases]."""
    return np.reshape(np.einsum("ps,de->dpse", matrix, np.eye(phases)), (phases * len(matrix), -1))


def _kernel(conv: Convolution, filters: int, g: Editor) -> ir.Value:
    """Write the weight's transform as nodes for the runtime to fold, since its result is twice as large."""
    taps = np.eye(filters * _TILE)[: conv.taps].reshape(conv.taps, filters, _TILE)
    evaluate = g.floats(np.einsum("kft,pt->pkf", taps, _evaluation(_TILE)))
    values = g.op("MatMul", g.op("Reshape", conv.weight, [-1, conv.taps]), evaluate)
    return g.op("Reshape", values, [_PRODUCTS * conv.outputs, conv.inputs, filters])


def _bias(conv: Convolution, g: Editor) -> ir.Value | None:
    """Put the bias on the product at the point 1, which every output adds in with a factor of 1."""
    if conv.bias is None:
        return None
    return g.op("Reshape", g.op("Mul", g.floats(np.append(_POINTS == 1, 0)[:, None]), conv.bias), [-1])
