"""Operators that treat each frame by itself, and so need no state."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache

import onnx_ir as ir

from gsurg.passes.stream.values import Blocked, Stream, Tap, Window
from gsurg.passes.stream.walk import Walk
from gsurg.passes.stream.writer import Writer
from gsurg.surgery.graph.onnx.analysis.shapes import BROADCASTING, REDUCTIONS, UNARY
from gsurg.surgery.graph.onnx.graphs import RANDOM_OPS, attribute, op, operand

NO_RULE = "gsurg has no streaming rule for this operator"
_STATISTIC, _ALONG_TIME = "it takes a statistic over time", "it needs all frames at once"


def _names(text: str, domain: str = "") -> set[str]:
    return {f"{domain}{name}" for name in text.split()}


_CONTRIB = "com.microsoft::"
ELEMENTWISE = (
    UNARY
    | BROADCASTING
    | _names(
        "Acosh Asinh Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CastLike Clip Cosh Dropout"
    )
    | _names("Identity PRelu Shrink Swish ThresholdedRelu QuantizeLinear DequantizeLinear BatchNormalization")
    | _names("Bernoulli RandomNormalLike RandomUniformLike")
    | _names("BiasGelu FastGelu Gelu QuickGelu QuantizeLinear DequantizeLinear", _CONTRIB)
    | _names("QLinearAdd QLinearMul QLinearLeakyRelu QLinearSigmoid", _CONTRIB)
)
_CHEAP = (ELEMENTWISE - RANDOM_OPS) | _names(
    "Concat Expand Flatten Gather Pad Reshape Slice Split Squeeze Tile Transpose Unsqueeze"
)
"""These may run again on a window's history, which lets padding reach its convolution through them."""
_MAY_OVERFLOW = _names(
    "Acos Acosh Asin Atanh Cosh Exp Log LogSoftmax LpNormalization MeanVarianceNormalization Mod Pow Reciprocal "
    "ReduceLogSum ReduceProd Sinh Sqrt Tan"
)

Mixed = Callable[[ir.Node, Walk, int, int], Iterable[int]]
"""Lists the axes along which a node mixes the elements of an operand, given that operand's index and rank."""


def _at(default: int) -> Mixed:
    return lambda node, walk, index, rank: [attribute(node, "axis", default)]


def _from(first: int) -> Mixed:
    return lambda node, walk, index, rank: range(attribute(node, "axis", first) % rank, rank)


def _listed(position: int, default: Callable[[int], Iterable[int]] = range) -> Mixed:
    def axes(node: ir.Node, walk: Walk, index: int, rank: int) -> Iterable[int]:
        given = operand(node, position)
        found = attribute(node, "axes") or (walk.numbers(given, "axes") if given else ())
        return found or (() if attribute(node, "noop_with_empty_axes") else default(rank))

    return axes


def _contracted(second: int) -> Mixed:
    return lambda node, walk, index, rank: [-1 if index != second or rank == 1 else -2]


def _gemm(node: ir.Node, walk: Walk, index: int, rank: int) -> list[int]:
    return [[1 - attribute(node, "transA", 0)], [attribute(node, "transB", 0)], []][index]


def _summed_letters(node: ir.Node, walk: Walk, index: int, rank: int) -> list[int]:
    operands, arrow, result = attribute(node, "equation").replace(" ", "").partition("->")
    before, _, after = operands.split(",")[index].partition("...")
    letters = {**dict(enumerate(before)), **dict(enumerate(after, rank - len(after)))}
    is_kept = (lambda letter: letter in result) if arrow else (lambda letter: operands.count(letter) == 1)
    return [axis for axis, letter in letters.items() if not is_kept(letter)]


def _looked_up(node: ir.Node, walk: Walk, index: int, rank: int) -> list[int]:
    return [] if index else [attribute(node, "axis", attribute(node, "gather_axis", 0))]


def _indexed(node: ir.Node, walk: Walk, index: int, rank: int) -> Iterable[int]:
    """GatherND and ScatterND, whose indices name places on the first axes."""
    indices = node.inputs[1]
    assert indices is not None
    depth, batch = walk.examples.dims(indices)[-1][0], attribute(node, "batch_dims", 0)
    if op(node) == "ScatterND" and indices in walk.streams:
        return range(rank)
    return range(batch, batch + depth) if index == 0 else [-1] if index == 1 else []


def _spectrum_axis(node: ir.Node, walk: Walk, index: int, rank: int) -> list[int]:
    given, default = operand(node, 2), 1 if node.graph and node.graph.opset_imports[""] < 20 else -2
    return walk.numbers(given, "axes") if given else [attribute(node, "axis", default)]


def _tiled(node: ir.Node, walk: Walk, index: int, rank: int) -> list[int]:
    repeats = walk.elements(node.inputs[1])
    return [axis for axis in range(rank) if repeats is None or repeats[axis] != 1]


_NORMS = _names("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
_MIXED: dict[str, Mixed] = {
    **dict.fromkeys(ELEMENTWISE | {"Transpose", "Unsqueeze", "OneHot"}, lambda *_: ()),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "TopK"), _at(-1)),
    **dict.fromkeys(("ArgMax", "ArgMin", "Split", "ScatterElements"), _at(0)),
    **dict.fromkeys(REDUCTIONS, _listed(1)),
    **dict.fromkeys(
        _NORMS | _names("SkipLayerNormalization SkipSimplifiedLayerNormalization", _CONTRIB), _from(-1)
    ),
    **dict.fromkeys(_names("InstanceNormalization GlobalAveragePool GlobalMaxPool GlobalLpPool"), _from(2)),
    "GroupNormalization": _from(1),
    "DynamicQuantizeLinear": _from(0),
    "MeanVarianceNormalization": _listed(1, lambda rank: (0, 2, 3)),
    "LRN": _at(1),
    "Trilu": _from(-2),
    **dict.fromkeys(("MatMul", "MatMulInteger", f"{_CONTRIB}MatMulNBits"), _contracted(1)),
    "QLinearMatMul": _contracted(3),
    "Gemm": _gemm,
    "Einsum": _summed_letters,
    **dict.fromkeys(("Gather", "GatherElements", f"{_CONTRIB}GatherBlockQuantized"), _looked_up),
    **dict.fromkeys(("GatherND", "ScatterND"), _indexed),
    "DFT": _spectrum_axis,
    "Tile": _tiled,
}


def frame_by_frame(node: ir.Node, walk: Walk) -> None:
    if op(node) not in _MIXED:
        raise Blocked("it attends to all frames" if "Attention" in node.op_type else NO_RULE)
    for index, value in enumerate(node.inputs):
        if value is not None and (stream := walk.streams.get(value)):
            rank = len(walk.examples.dims(value))
            if stream.axis in (axis % rank for axis in _MIXED[op(node)](node, walk, index, rank)):
                is_statistic = any(
                    word in node.op_type for word in ("Norm", "Reduce", "Global", "max", "Dynamic")
                )
                raise Blocked(_STATISTIC if is_statistic else _ALONG_TIME)
    as_it_is(node, walk)


def as_it_is(node: ir.Node, walk: Walk) -> None:
    """Run a node unchanged on each piece, once its streamed operands have the same delay."""
    others = [value for value in node.inputs if value is not None and value not in walk.streams]
    heads = [walk.edges[value] for value in others if value in walk.edges and not walk.edges[value].ends]
    walk.require_held(*(value for value in others if walk.edges.get(value) not in heads))

    def write(writer: Writer, window: Window) -> Sequence[ir.Value]:
        read = {value: each.read(writer, window) for value, each in operands.items()}
        return writer.again(
            node, [read[value] if value in read else writer.same(value) for value in node.inputs]
        )

    operands = {value: walk.streams[value] for value in node.inputs if value in walk.streams}
    common = walk.aligned(list(operands.values()))
    is_divided = op(node) == "Div" and node.inputs[1] in operands
    common = replace(
        common,
        taps=[Tap(each) for each in operands.values()],
        warmup=max([common.warmup, *(each.warmup for each in heads)]),
        is_finite=common.is_finite and not is_divided and op(node) not in _MAY_OVERFLOW,
        is_generated=all(each.is_generated for each in operands.values())
        and not heads
        and op(node) in _CHEAP,
    )
    define_outputs(node, walk, common, write)


def define_outputs(
    node: ir.Node, walk: Walk, common: Stream, write: Callable[[Writer, Window], Sequence[ir.Value]]
) -> None:
    """Define the outputs of a node that `write` can run on any window."""
    write = cache(write)
    is_view = common.delay < 0 and op(node) in _CHEAP and not common.fold
    for index, value in enumerate(node.outputs):
        if not (value.uses() or value.is_graph_output()):
            continue
        if not (axes := walk.examples.time_axes(value)):
            raise Blocked(_ALONG_TIME)

        def read(writer: Writer, window: Window, index: int = index) -> ir.Value:
            return write(writer, window)[index]

        stream = replace(common, like=value, axis=axes[0], read=read, starts_silent=False)
        walk.define(value, stream if is_view else computed(stream, walk))


def computed(view: Stream, walk: Walk) -> Stream:
    """Compute a view once for each piece, so that its readers share the result."""
    return walk.compute(view, lambda writer, delay: view.read(writer, Window(delay)))


def rescaled(x: Stream, factor: Fraction, walk: Walk) -> tuple[Stream, Callable[[Window], Window]]:
    """Describe a stream with `factor` frames for each of `x`. Also return how to find its windows in `x`."""
    up, down = factor.numerator, factor.denominator
    delay = -(-(x.delay if up == 1 else walk.earliest(x)) // down) * up
    result = replace(
        x,
        stride=x.stride * factor,
        delay=delay,
        warmup=x.warmup if up == 1 else 0,
        length=x.length * up // down,
        taps=[Tap(x, 0, down - 1, down, up)],
    )
    return result, lambda window: Window(window.delay // up * down, window.history // up * down)
