"""What the rules of `fuse` read and write beyond the editor's own means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.contrib import DOMAIN
from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.graphs import op
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor

Operand = ir.Value | None


def contrib(
    g: Editor, op_type: str, *inputs: Operand, outputs: int = 1, **attributes: Any
) -> Sequence[ir.Value]:
    """Writes one of onnxruntime's own operators."""
    given = list(inputs)
    while given[-1] is None:
        given.pop()
    results = g.ops(op_type, given, attributes, outputs)
    g.written[-1].domain = DOMAIN
    return results


def reshape(g: Editor, x: Operand, *sizes: int) -> ir.Value:
    return g.op("Reshape", x, g.integers(sizes))


def cut(g: Editor, x: Operand, axis: int, start: int, end: int) -> ir.Value:
    return g.with_lists("Slice", x, starts=[start], ends=[end], axes=[axis])[0]


def size_of(g: Editor, x: Operand, axis: int) -> ir.Value:
    """As a list of one."""
    return cut(g, g.op("Shape", x), 0, axis, axis + 1)


def size_list(g: Editor, *sizes: int | ir.Value) -> ir.Value:
    return g.op("Concat", *(g.integers([each]) if isinstance(each, int) else each for each in sizes), axis=0)


def floats(g: Editor, numbers: Any) -> ir.Value:
    return g.constant(np.array(numbers, np.float32, order="C"))


def need_float32(g: Editor, value: Operand) -> None:
    if g.dtype(value) != ir.DataType.FLOAT:
        raise Decline("it is not float32; run fp32 before fuse, and fp16 after it")


def only_reader(g: Editor, value: Operand, *op_types: str) -> ir.Node | None:
    """The one node that reads the value, which a rule may replace along with its root."""
    if value is None or value.is_graph_output() or len(value.uses()) != 1:
        return None
    [reader] = value.consumers()
    return reader if op(reader) in op_types and reader.graph is g.root.graph else None


def other_operand(node: ir.Node, value: Operand) -> Operand:
    return node.inputs[node.inputs[0] is value]


def along(g: Editor, value: Operand, axis: int, size: int, rank: int) -> Array | None:
    """A constant as `size` numbers, if it broadcasts to `rank` axes and varies along `axis` alone."""
    tensor = g.known[value].tensor
    if tensor is None or len(tensor.shape) > rank or tensor.size not in (1, size):
        return None
    shape = (1,) * (rank - len(tensor.shape)) + tuple(tensor.shape.numpy())
    return np.broadcast_to(tensor.numpy().ravel(), size) if shape[axis] == tensor.size else None
