"""Small helpers that several of `fuse`'s rules use."""

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.graphs import op
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor

Operand = ir.Value | None


def regroup(g: Editor, x: Operand, *sizes: int | ir.Value) -> ir.Value:
    """Reshape to sizes of which some are computed, and may be 0. A -1 instead would fail on an empty batch.

    Before opset 14 a Reshape cannot be asked for a size of 0, so there the last computed size is -1 after all.
    """
    entries = list(sizes)
    if g.opset < 14:
        entries[max(axis for axis, size in enumerate(sizes) if not isinstance(size, int))] = -1
    return g.reshape(x, g.sizes(*entries))


def need_float32(g: Editor, value: Operand) -> None:
    if g.dtype(value) != ir.DataType.FLOAT:
        raise Decline("it is not float32; run fp32 before fuse, and fp16 after it")


def only_reader(g: Editor, value: Operand, *op_types: str) -> ir.Node | None:
    """Return the one node that reads the value, which a rule may replace along with its root."""
    if value is None or value.is_graph_output() or len(value.uses()) != 1:
        return None
    [reader] = value.consumers()
    return reader if op(reader) in op_types and reader.graph is g.root.graph else None


def other_operand(node: ir.Node, value: Operand) -> Operand:
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def along(g: Editor, value: Operand, axis: int, size: int, rank: int) -> Array | None:
    """Return a constant as `size` numbers, if it broadcasts to `rank` axes and varies along `axis` alone."""
    tensor = g.known[value].tensor
    if tensor is None or len(tensor.shape) > rank or tensor.size not in (1, size):
        return None
    shape = (1,) * (rank - len(tensor.shape)) + tuple(tensor.shape.numpy())
    return np.broadcast_to(tensor.numpy().ravel(), size) if shape[axis] == tensor.size else None
