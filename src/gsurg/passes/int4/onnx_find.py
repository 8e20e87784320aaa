"""Finds the weight matrices of an ONNX model, and says why any cannot be quantized."""

from collections.abc import Iterator, Sequence
from functools import partial

import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import label, nodes_of
from gsurg.passes._shared.quantization.grid import Scheme
from gsurg.passes._shared.quantization.layout import Layout
from gsurg.passes._shared.quantization.matrix import Matrix, Unquantizable, find_matrices
from gsurg.passes._shared.quantization.onnx_weights import (
    explain_unstored,
    kernel_matrix,
    product_matrix,
    stored_behind,
)
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.dtypes import Types, element_types
from gsurg.surgery.graph.onnx.graphs import attribute, op
from gsurg.surgery.run.context import Context

CONVOLUTIONS = ("Conv", "ConvTranspose")
_OTHER_WEIGHT_USERS = frozenset({"LSTM", "GRU", "RNN", "Einsum"})
_OTHER_WEIGHT_USERS |= {"com.microsoft::Attention", "com.microsoft::FusedMatMul"}
_SMALLEST_LISTED_TABLE = 1024
"""A smaller table is not worth a line in the report."""


def find(
    graph: ir.Graph,
    context: Context,
    scheme: Scheme,
    *,
    embeddings: bool,
    convolutions: bool,
    keep: Sequence[str] | None,
) -> list[Matrix]:
    matrices_of = partial(_matrices_of, graph, element_types(graph), embeddings, convolutions)
    return find_matrices({node: label(node) for node in nodes_of(graph)}, matrices_of, context, scheme, keep)


def _matrices_of(
    graph: ir.Graph, types: Types, embeddings: bool, convolutions: bool, node: ir.Node
) -> Iterator[tuple[ir.Value, Matrix]]:
    kind = op(node)
    if kind in _OTHER_WEIGHT_USERS and any(stored_behind(value, types) for value in node.inputs):
        raise Unquantizable(f"MatMulNBits cannot stand for {node.op_type}")
    if kind == "Gather":
        stored = stored_behind(node.inputs[0], types)
        if stored is None or len(stored.shape) != 2 or graphs.constant(node.inputs[1]) is not None:
            return
        if not embeddings and stored.tensor.size < _SMALLEST_LISTED_TABLE:
            return
        if not embeddings:
            raise Unquantizable("it is an embedding table; embeddings=true packs those")
        if attribute(node, "axis", 0) not in (0, -2):
            raise Unquantizable("it looks up columns, and packed tables give rows")
        yield stored.matrix(node, Layout(stored.shape, (0, 1)), None)
    elif kind in CONVOLUTIONS:
        if (stored := stored_behind(node.inputs[1], types)) is None:
            explain_unstored(node.inputs[1])
        elif convolutions:
            yield kernel_matrix(node, stored, graph)
        else:
            raise Unquantizable(
                f"MatMulNBits cannot stand for {kind}; convolutions=true stores its weight in 4 bits"
            )
    elif kind in ("MatMul", "Gemm"):
        if (stored := stored_behind(node.inputs[1], types)) is None:
            if stored_behind(node.inputs[0], types):
                raise Unquantizable(
                    "its constant is the left operand, and MatMulNBits takes only a right one"
                )
            explain_unstored(node.inputs[1])
        elif len(stored.shape) != 2:
            raise Unquantizable(f"its weight has {len(stored.shape)} dimensions, not 2")
        else:
            yield product_matrix(node, stored, graph)
