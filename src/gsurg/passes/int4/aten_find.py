"""Finds the weight matrices of a torch program, and says why any cannot be quantized."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch.fx import Node

from gsurg.passes._shared.lossy.aten import CASTS, dtype_of, is_float, label
from gsurg.passes._shared.quantization.grid import Floats, Scheme
from gsurg.passes._shared.quantization.matrix import (
    CONSTANT_DEPTH,
    Matrix,
    Signal,
    Unquantizable,
    Use,
    find_matrices,
)
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.arrays import to_array
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.run.context import Context

_OPERANDS = {
    "linear": ("input", "weight", "bias"),
    "matmul": ("self", "other", None),
    "mm": ("self", "mat2", None),
    "addmm": ("mat1", "mat2", "self"),
}
_OTHER_WEIGHT_USERS = ("conv", "embedding", "lstm", "gru", "rnn", "einsum", "bmm")
_TRANSPOSES_AND_COPIES = CASTS | {"t", "numpy_T", "transpose", "permute", "clone", "contiguous", "detach"}


def operands(product: Node) -> tuple[Node, Node, Node | None]:
    """Return a product's signal, weight and bias."""
    given = nodes.arguments(product)
    signal, weight, bias = _OPERANDS[nodes.op(product)]
    return given[signal], given[weight], given[bias] if bias else None


def find(editor: Editor, context: Context, scheme: Scheme, keep: Sequence[str] | None) -> list[Matrix]:
    labels = {node: label(node) for node in nodes.calls(editor.program.graph_module)}
    names = Interface.of(editor.program).names(editor.program)
    return find_matrices(labels, lambda node: _matrix_of(node, editor, names), context, scheme, keep)


def _matrix_of(node: Node, editor: Editor, names: Mapping[Node, str]) -> tuple[Node, Matrix] | None:
    if nodes.op(node).startswith(_OTHER_WEIGHT_USERS) and any(
        _is_constant(n, editor) for n in node.all_input_nodes
    ):
        raise Unquantizable(f"XNNPACK has no 4-bit {nodes.op(node)}")
    if nodes.op(node) not in _OPERANDS:
        return None
    if node.graph is not editor.graph:
        raise Unquantizable("it is inside a branch or a loop")
    signal, weight, _ = operands(node)
    transposed = nodes.op(node) != "linear"
    stored, flipped = weight, transposed
    while nodes.op(stored) in _TRANSPOSES_AND_COPIES:
        flipped ^= _swaps_axes(stored)
        stored = stored.args[0]
    if stored not in editor.weights or not is_float(stored):
        if nodes.op(weight).startswith("torchao::"):
            raise Unquantizable("its weight is quantized already")
        if _is_constant(weight, editor):
            raise Unquantizable("its weight is computed from constants; run fold first")
        if _is_constant(signal, editor):
            raise Unquantizable("its constant is the left operand, and XNNPACK takes only a right one")
        return None
    if editor.weights[stored].ndim != 2:
        raise Unquantizable(f"its weight has {editor.weights[stored].ndim} dimensions, not 2")
    if dtype_of(node) == torch.float64:
        raise Unquantizable("it is float64")
    tensor = editor.weights[stored]
    dtype = to_array(torch.empty(0, dtype=dtype_of(weight))).dtype
    use = Use(node, names[weight], dtype, transposed, Signal(names[signal]))
    rows, columns = tensor.shape[:: -1 if flipped else 1]
    return stored, Matrix(
        stored.name, (rows, columns), partial(_load, tensor), flipped, tensor.itemsize, [use]
    )


def _swaps_axes(node: Node) -> bool:
    kind = nodes.op(node)
    if kind == "transpose":
        return bool((node.args[1] - node.args[2]) % 2)
    return bool(node.args[1][0] % 2) if kind == "permute" else kind in ("t", "numpy_T")


def _is_constant(node: Node, editor: Editor, depth: int = CONSTANT_DEPTH) -> bool:
    if node in editor.weights:
        return True
    sources = node.all_input_nodes
    return bool(depth and sources) and all(_is_constant(each, editor, depth - 1) for each in sources)


def _load(tensor: torch.Tensor) -> Floats:
    array: Floats = tensor.detach().float().numpy()
    return array
