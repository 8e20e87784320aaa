"""Rewrites long convolutions over many channels so that they take half the multiplications.

Winograd's F(4, 4) gives four outputs of a four-tap filter from seven products instead of sixteen. A longer
kernel is a row of such filters, each a tile further on, so the products are again a convolution: one for each
of seven groups. A dilated kernel works on each phase of the signal by itself, and the phases join the batch.
"""

import math

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.convolutions.convolution import Convolution
from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand, replace_value
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES, UNDO = RuleSet(), RuleSet()
_UNDONE = "gsurg.winograd"
"""The metadata key under which `UNDO` leaves a convolution's settings for `redo`."""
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
    length = (g.shape(node.outputs[0]) or (0, 0, None))[2]
    if isinstance(length, int) and length < _FEWEST_TILES * _TILE * conv.dilation:
        raise Decline("its input is too short for Winograd's method to pay")
    return _write(node, conv, g)


@UNDO.at("Slice", "Reshape")
def plain_convolution(node: ir.Node, g: Editor) -> Replacement:
    """Undo the rewrite, whose transforms would multiply the error of a rounded weight or activation."""
    signal = g.producer(node.inputs[0], "Reshape") if op(node) == "Slice" else node
    collect = _source(signal, g, "MatMul")
    products = _source(_source(_source(collect, g, "Transpose"), g, "Reshape"), g, "Conv")
    spread = _source(_source(products, g, "Reshape"), g, "Conv")
    rows = _source(spread, g, "Unsqueeze", "Reshape")
    if not (collect and products and spread and rows) or attribute(products, "group") != _PRODUCTS:
        return None
    transform = _source(g.producer(products.inputs[1], "Reshape"), g, "MatMul")
    weight = g.stored(transform.inputs[0]) if transform else None
    x, phases = rows.inputs[0], attribute(spread, "strides", [0])[-1] // _TILE
    if (
        transform is None
        or weight is None
        or len(shape := g.shape(x) or ()) != 3
        or not isinstance(shape[1], int)
    ):
        return None
    taps, inputs = weight.shape.numpy()[-1], shape[1]
    outputs = weight.size // (taps * inputs)
    matrices = zip(
        (spread.inputs[1], transform.inputs[1], collect.inputs[1]), _matrices(taps, phases), strict=True
    )
    if not all(_holds(value, expected, g) for value, expected in matrices):
        return None
    _, left, _, right = attribute(spread, "pads")
    right -= _extra_padding(taps, phases)
    # The rewrite computes whole tiles, and ends in a Slice unless the length is fixed and needs none.
    lengths = shape[2], (g.shape(node.outputs[0]) or (0, 0, None))[2]
    if op(node) == "Slice":
        if g.known.integers(node, "starts", 1) != [0] or g.known.integers(node, "axes", 3) != [2]:
            return None
    elif not isinstance(lengths[0], int) or lengths[1] != lengths[0] + left + right - (taps - 1) * phases:
        return None

    bias = operand(products, 2)
    if bias is not None:
        at_one = int(np.flatnonzero(_POINTS == 1)[0]) * outputs
        bias = g.slice(bias, 0, at_one, at_one + outputs)
    kernel = g.op("Reshape", transform.inputs[0], [outputs, inputs, taps])
    result = g.op("Conv", x, kernel, bias, dilations=[phases], pads=[left, right])
    g.written[-1].metadata_props[_UNDONE] = f"{inputs} {outputs} {taps}"
    return g.copy(node, result, *node.inputs[1:]) if op(node) == "Slice" else result


def redo(graph: ir.Graph, builder: Builder) -> None:
    """Rewrite the convolutions that `UNDO` restored again, whatever now computes their weights."""
    for node in list(graph.all_nodes()):
        settings, weight = node.metadata_props.pop(_UNDONE, None), operand(node, 1)
        if settings and weight is not None and op(node) == "Conv":
            inputs, outputs, taps = map(int, settings.split())
            [dilation], pads = attribute(node, "dilations"), tuple(attribute(node, "pads"))
            conv = Convolution(weight, operand(node, 2), inputs, outputs, taps, 1, dilation, pads)
            replace_value(node.outputs[0], _write(node, conv, builder.before(node).named("winograd")))
            remove_unused(node.outputs)


def _source(node: ir.Node | None, g: Editor, *op_types: str) -> ir.Node | None:
    return None if node is None else g.producer(node.inputs[0], *op_types)


def _holds(value: ir.Value | None, expected: Array, g: Editor) -> bool:
    tensor = g.stored(value)
    return tensor is not None and np.array_equal(tensor.numpy(), expected.astype(np.float32))


def _extra_padding(taps: int, phases: int) -> int:
    """Count what is needed beyond the convolution's own padding, for the last tile and the kernel's last filter."""
    return (_TILE + -taps % _TILE) * phases - 1


def _matrices(taps: int, phases: int) -> tuple[Array, Array, Array]:
    """Return the transforms of the signal, of the kernel and of the products."""
    filters = math.ceil(taps / _TILE)
    by_filter = np.eye(filters * _TILE)[:taps].reshape(taps, filters, _TILE)
    return (
        _by_phase(np.linalg.inv(_evaluation(_PRODUCTS)).T, phases)[:, None, None],
        np.einsum("kft,pt->pkf", by_filter, _evaluation(_TILE)),
        _by_phase(_evaluation(_TILE), phases)[None],  # with a third axis, no quantizer takes it for a weight
    )


def _write(node: ir.Node, conv: Convolution, g: Builder) -> ir.Value:
    phases, step = conv.dilation, _TILE * conv.dilation
    spread, evaluate, collect = _matrices(conv.taps, phases)
    right = conv.pads[1] + _extra_padding(conv.taps, phases)
    rows = g.op("Unsqueeze", node.inputs[0], axes=[1])
    tiles = g.op("Conv", rows, g.floats(spread), strides=[1, step], pads=[0, conv.pads[0], 0, right])
    tiles = g.op("Reshape", tiles, g.sizes(-1, _PRODUCTS * conv.inputs, g.size(tiles, 3)))

    products = g.op("Conv", tiles, _kernel(conv, evaluate, g), _bias(conv, g), group=_PRODUCTS)
    # -1 fails on an empty batch, and onnxruntime puts it in wherever only one size is computed.
    batch, count = g.size(node.inputs[0], 0), g.size(products, 2)
    products = g.op(
        "Reshape", products, g.sizes(batch, phases * _PRODUCTS, g.op("Mul", count, [conv.outputs]))
    )
    result = g.op("MatMul", g.op("Transpose", products, perm=[0, 2, 1]), g.floats(collect))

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


def _kernel(conv: Convolution, evaluate: Array, g: Builder) -> ir.Value:
    """Write the weight's transform as nodes for the runtime to fold, since its result is twice as large."""
    values = g.op("MatMul", g.op("Reshape", conv.weight, [-1, conv.taps]), g.floats(evaluate))
    return g.op("Reshape", values, [_PRODUCTS * conv.outputs, conv.inputs, evaluate.shape[2]])


def _bias(conv: Convolution, g: Builder) -> ir.Value | None:
    """Put the bias on the product at the point 1, which every output adds in with a factor of 1."""
    if conv.bias is None:
        return None
    return g.op("Reshape", g.op("Mul", g.floats(np.append(_POINTS == 1, 0)[:, None]), conv.bias), [-1])
