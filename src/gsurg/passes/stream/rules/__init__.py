"""One rule for each kind of operator, which says what it does to stride, delay and length, and what to write.

A rule takes the node and the `Walk`. It defines the node's outputs, or raises `Blocked` with the true reason.
"""

from collections.abc import Callable

import onnx_ir as ir

from gsurg.passes.stream.length import Intractable
from gsurg.passes.stream.rules import edges, framewise, generated, overlap, recurrent, shapes, sizes, windows
from gsurg.passes.stream.values import Blocked
from gsurg.passes.stream.walk import Walk
from gsurg.surgery.graph.onnx.graphs import op, reads, subgraphs

Rule = Callable[[ir.Node, Walk], None]

_ON_STREAMS: dict[str, Rule] = {
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), windows.convolution),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), windows.pool),
    "STFT": windows.stft,
    "Resize": windows.resize,
    "Gather": windows.gather,
    "ConvTranspose": overlap.transposed_convolution,
    "Col2Im": overlap.fold,
    "Pad": edges.pad,
    "Slice": edges.cut,
    "Concat": edges.concatenate,
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent.recurrent),
    "CumSum": recurrent.running_sum,
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze"), shapes.reshape),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), shapes.shuffle),
    "Expand": shapes.expand,
    **dict.fromkeys(("Shape", "Size"), sizes.measure),
}
"""Any other operator streams if it treats each frame by itself."""
_FROM_LENGTHS: dict[str, Rule] = {
    **dict.fromkeys(("ConstantOfShape", "Expand", "Tile"), generated.uniform),
    "Range": generated.positions,
    "Slice": generated.table,
    "Pad": generated.padded_constant,
}
"""The operators that make a time axis from a length."""
FOLLOWS = "it reads a value that has two time axes"
"""Why the nodes behind an attention's scores are blocked. Reports leave them out, and name only the cause."""


def visit(node: ir.Node, walk: Walk) -> None:
    operands, examples = reads(node), walk.examples
    gives = max(len(examples.time_axes(value)) for value in node.outputs)
    if any(len(examples.time_axes(value)) > 1 for value in operands):
        raise Blocked(FOLLOWS)
    if gives > 1:
        raise Blocked("it relates every frame to every other, as attention does")
    try:
        if any(value in walk.streams for value in operands):
            if subgraphs(node) or any(
                value.uses() and examples.shapes(value) is None for value in node.outputs
            ):
                raise Blocked(framewise.NO_RULE)
            _ON_STREAMS.get(op(node), framewise.frame_by_frame)(node, walk)
        elif gives:
            _FROM_LENGTHS.get(op(node), generated.unknown)(node, walk)
        else:
            sizes.timeless(node, walk)
    except Intractable:
        raise Blocked("its length has too long a formula") from None
