"""Finds the weight matrices of an ONNX model, and says why any cannot be quantized."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import is_float, label, nodes_of
from gsurg.passes._shared.quantization.grid import Scheme
from gsurg.passes._shared.quantization.matrix import (
    CONSTANT_DEPTH,
    Matrix,
    Signal,
    Unquantizable,
    Use,
    find_matrices,
)
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.dtypes import Types, element_types
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, op
from gsurg.surgery.graph.onnx.tensors import TransposedTensor, opened
from gsurg.surgery.run.context import Context

_KERNEL_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_OTHER_WEIGHT_USERS = frozenset({"Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "Einsum"})
_OTHER_WEIGHT_USERS |= {"com.microsoft::Attention", "com.microsoft::FusedMatMul"}
_SMALLEST_LISTED_TABLE = 1024
"""A smaller table is not worth a line in the report."""


@dataclass(frozen=True)
class _Stored:
    value: ir.Value
    tensor: ir.TensorProtocol
    flipped: bool
    """Whether an odd number of Transposes lies between it and its reader."""


def find(
    graph: ir.Graph, context: Context, scheme: Scheme, *, embeddings: bool, keep: Sequence[str] | None
) -> list[Matrix]:
    matrix_of = partial(_matrix_of, graph=graph, types=element_types(graph), embeddings=embeddings)
    return find_matrices({node: label(node) for node in nodes_of(graph)}, matrix_of, context, scheme, keep)


def _matrix_of(
    node: ir.Node, graph: ir.Graph, types: Types, embeddings: bool
) -> tuple[ir.Value, Matrix] | None:
    kind = op(node)
    if kind in _OTHER_WEIGHT_USERS and any(_stored(value, types) for value in node.inputs):
        raise Unquantizable(f"MatMulNBits cannot stand for {node.op_type}")
    if kind == "Gather":
        stored = _stored(node.inputs[0], types)
        if stored is None or len(stored.tensor.shape) != 2 or graphs.constant(node.inputs[1]) is not None:
            return None
        if not embeddings and stored.tensor.size < _SMALLEST_LISTED_TABLE:
            return None
        if not embeddings:
            raise Unquantizable("it is an embedding table; embeddings=true packs those")
        if attribute(node, "axis", 0) not in (0, -2):
            raise Unquantizable("it looks up columns, and packed tables give rows")
        transposed = False
    elif kind in ("MatMul", "Gemm"):
        if (stored := _stored(node.inputs[1], types)) is None:
            _explain_operands(node, types)
            return None
        if len(stored.tensor.shape) != 2:
            raise Unquantizable(f"its weight has {len(stored.tensor.shape)} dimensions, not 2")
        transposed = not attribute(node, "transB", 0)
    else:
        return None
    operand = node.inputs[0 if kind == "Gather" else 1]
    dtype = types.get(operand or ir.Value())
    if dtype is None or dtype not in _KERNEL_TYPES:
        raise Unquantizable("it is neither float32 nor float16; fp32 widens bfloat16")
    is_recorded = kind != "Gather" and node.graph is graph
    signal = Signal(name_of(node.inputs[0]), bool(attribute(node, "transA"))) if is_recorded else None
    use = Use(node, name_of(operand), dtype.numpy(), transposed, signal)
    tensor, flipped = stored.tensor, stored.flipped != transposed
    rows, columns = tensor.shape.numpy()[:: -1 if flipped else 1]
    shape, item_bytes = (rows, columns), tensor.dtype.bitwidth // 8
    matrix = Matrix(name_of(stored.value), shape, partial(opened, tensor), flipped, item_bytes, [use])
    return stored.value, matrix


def _explain_operands(node: ir.Node, types: Types) -> None:
    weight = node.inputs[1]
    if _stored(node.inputs[0], types):
        raise Unquantizable("its constant is the left operand, and MatMulNBits takes only a right one")
    if weight is not None and weight.is_graph_input() and weight.is_initializer():
        raise Unquantizable("its weight is an input with a default, which a caller may replace")
    if weight is not None and _is_computed_from_constants(weight):
        if any(op(each) == "DequantizeLinear" for each in graphs.ancestors([weight])):
            raise Unquantizable("its weight is quantized already")
        raise Unquantizable("its weight is computed from constants; run fold or optimize first")


def _is_computed_from_constants(value: ir.Value, depth: int = CONSTANT_DEPTH) -> bool:
    if graphs.constant(value) is not None:
        return True
    node = value.producer()
    if node is None or not depth or op(node) in graphs.RANDOM_OPS:
        return False
    return all(_is_computed_from_constants(each, depth - 1) for each in graphs.reads(node))


def _stored(value: ir.Value | None, types: Types) -> _Stored | None:
    """Find the float constant behind any Transposes, Casts and Identities."""
    flipped = False
    while value is not None and is_float(types.get(value)):
        if (tensor := graphs.constant(value)) is not None:
            while isinstance(tensor, TransposedTensor):  # folded by an earlier pass, and not yet written
                tensor, flipped = tensor.source, not flipped
            return _Stored(value, tensor, flipped)
        node = value.producer()
        if node is None or op(node) not in ("Transpose", "Cast", "CastLike", "Identity"):
            break
        flipped ^= op(node) == "Transpose" and list(attribute(node, "perm", [1, 0])) == [1, 0]
        value = node.inputs[0]
    return None
