"""Finds the large weights of an ONNX model."""

from collections.abc import Iterator, Sequence
from functools import partial

import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import label, nodes_of
from gsurg.passes._shared.quantization.grid import Scheme
from gsurg.passes._shared.quantization.layout import Layout
from gsurg.passes._shared.quantization.matrix import Matrix, Signal, find_matrices
from gsurg.passes._shared.quantization.onnx_weights import (
    Stored,
    explain_unstored,
    kernel_matrix,
    product_matrix,
    stored_behind,
)
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.dtypes import Types, element_types
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, op, operand
from gsurg.surgery.run.context import Context

_RECURRENT = ("LSTM", "GRU", "RNN")
_WEIGHTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "com.microsoft::Attention"), (1,)),
    **dict.fromkeys(("MatMul", "Gemm", "Einsum", "com.microsoft::FusedMatMul"), (0, 1)),
    **dict.fromkeys(_RECURRENT, (1, 2)),
    "Gather": (0,),
}
"""The operands that may be weights."""
_BY_ROW = Scheme(8, for_integers=True)


def find(graph: ir.Graph, context: Context, keep: Sequence[str] | None, fewest_elements: int) -> list[Matrix]:
    matrices_of = partial(_matrices_of, graph, element_types(graph), fewest_elements)
    return find_matrices({node: label(node) for node in nodes_of(graph)}, matrices_of, context, _BY_ROW, keep)


def _matrices_of(
    graph: ir.Graph, types: Types, fewest_elements: int, node: ir.Node
) -> Iterator[tuple[ir.Value, Matrix]]:
    for index in _WEIGHTS.get(op(node), ()):
        stored = stored_behind(operand(node, index), types)
        if stored is None and index:
            explain_unstored(operand(node, index))
        elif stored is not None and len(stored.shape) > 1 and stored.tensor.size >= fewest_elements:
            yield _matrix(node, index, stored, graph)


def _matrix(node: ir.Node, index: int, stored: Stored, graph: ir.Graph) -> tuple[ir.Value, Matrix]:
    rank = len(stored.shape)
    if op(node) in ("Conv", "ConvTranspose"):
        return kernel_matrix(node, stored, graph)
    if op(node) in ("MatMul", "Gemm") and index == 1 and rank == 2:
        return product_matrix(node, stored, graph)
    signal = _recurrent_signal(node, index) if op(node) in _RECURRENT and node.graph is graph else None
    is_right_operand = index == 1 and op(node) not in _RECURRENT
    order = (*range(rank - 2), rank - 1, rank - 2) if is_right_operand else tuple(range(rank))
    return stored.matrix(node, Layout(stored.shape, order, rank - 1), signal)


def _recurrent_signal(node: ir.Node, index: int) -> Signal | None:
    """Return the input for the first weight. The second reads the outputs, of which each direction has its own."""
    if graphs.constant(node.inputs[0]) is not None:
        return None
    if index == 1:
        return Signal(name_of(node.inputs[0]))
    is_one_way = attribute(node, "direction") != "bidirectional"
    return Signal(name) if is_one_way and (name := name_of(node.outputs[0])) else None
