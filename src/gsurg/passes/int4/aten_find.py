"""Finds the weight matrices of a torch program, and says why it leaves those that it does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch.fx import Node

from gsurg.passes._shared.lossy.aten import CASTS, dtype_of, is_float, label
from gsurg.passes._shared.lossy.keep import select
from gsurg.passes._shared.quantization.grid import Floats, Scheme
from gsurg.passes._shared.quantization.matrix import Matrix, Unquantizable
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.run.context import Context

_OPERANDS = {
    "linear": ("input", "weight", "bias"),
    "matmul": ("self", "other", None),
    "mm": ("self", "mat2", None),
    "addmm": ("mat1", "mat2", "self"),
}
_OTHER_WEIGHT_USERS = ("conv", "embedding", "lstm", "gru", "rnn", "einsum", "bmm")


@dataclass(frozen=True)
class Use:
    """A product that reads a matrix."""

    node: Node

    @property
    def operands(self) -> tuple[Node, Node, Node | None]:
        """The signal, the weight and the bias."""
        given = nodes.arguments(self.node)
        signal, weight, bias = _OPERANDS[nodes.op(self.node)]
        return given[signal], given[weight], given[bias] if bias else None

    @property
    def transposed(self) -> bool:
        """Whether its operand is `[K, N]`."""
        return nodes.op(self.node) != "linear"


def find(
    editor: Editor, context: Context, scheme: Scheme, keep: Sequence[str] | None
) -> dict[Matrix, list[Use]]:
    labels = {node: label(node) for node in nodes.calls(editor.program.graph_module)}
    kept = select(keep, list(labels.values()))
    matrices: dict[tuple[Node, bool], Matrix] = {}
    uses: dict[Matrix, list[Use]] = {}
    for node in labels:
        try:
            if (key := _weight_of(node, editor)) is None:
                continue
            if labels[node] in kept:
                raise Unquantizable("keep= names it")
        except Unquantizable as reason:
            context.decline(node.name, str(reason))
            continue
        if key not in matrices:
            tensor = editor.weights[key[0]]
            rows, columns = tensor.shape[:: -1 if key[1] else 1]
            matrices[key] = Matrix(
                key[0].name, (rows, columns), partial(_load, tensor), key[1], tensor.itemsize
            )
        uses.setdefault(matrices[key], []).append(Use(node))

    for matrix in list(uses):
        if objection := matrix.objection(scheme):
            for use in uses.pop(matrix):
                context.decline(use.node.name, objection)
    return uses


def _weight_of(node: Node, editor: Editor) -> tuple[Node, bool] | None:
    """The stored matrix, and whether it is stored as `[K, N]`. None if there is none. Raises Unquantizable."""
    if nodes.op(node).startswith(_OTHER_WEIGHT_USERS) and any(
        _is_fixed(n, editor) for n in node.all_input_nodes
    ):
        raise Unquantizable(f"XNNPACK has no 4-bit {nodes.op(node)}")
    if nodes.op(node) not in _OPERANDS:
        return None
    if node.graph is not editor.graph:
        raise Unquantizable("it is inside a branch or a loop")
    use = Use(node)
    signal, weight, _ = use.operands
    stored, flipped = weight, use.transposed
    while nodes.op(stored) in (
        *CASTS,
        "t",
        "numpy_T",
        "transpose",
        "permute",
        "clone",
        "contiguous",
        "detach",
    ):
        flipped ^= _swaps_axes(stored)
        stored = stored.args[0]
    if stored not in editor.weights or not is_float(stored):
        if nodes.op(weight).startswith("torchao::"):
            raise Unquantizable("its weight is quantized already")
        if _is_fixed(weight, editor):
            raise Unquantizable("its weight is computed from constants; run fold first")
        if _is_fixed(signal, editor):
            raise Unquantizable("its constant is the left operand, and XNNPACK takes only a right one")
        return None
    if editor.weights[stored].ndim != 2:
        raise Unquantizable(f"its weight has {editor.weights[stored].ndim} dimensions, not 2")
    if dtype_of(node) == torch.float64:
        raise Unquantizable("it is float64")
    return stored, flipped


def _swaps_axes(node: Node) -> bool:
    kind = nodes.op(node)
    if kind == "transpose":
        return bool((node.args[1] - node.args[2]) % 2)
    return bool(node.args[1][0] % 2) if kind == "permute" else kind in ("t", "numpy_T")


def _is_fixed(node: Node, editor: Editor, depth: int = 12) -> bool:
    if node in editor.weights:
        return True
    sources = node.all_input_nodes
    return bool(depth and sources) and all(_is_fixed(each, editor, depth - 1) for each in sources)


def _load(tensor: torch.Tensor) -> Floats:
    array: Floats = tensor.detach().float().numpy()
    return array
