"""Finds the matrix products of a torch program, and rewrites them in torchao's pattern with dynamic activations."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from gsurg.passes._shared.lossy.aten import CASTS, dtype_of, is_float
from gsurg.passes._shared.quantization.grid import Floats, Quantized, Scheme
from gsurg.passes._shared.quantization.layout import Layout
from gsurg.passes._shared.quantization.matrix import (
    CONSTANT_DEPTH,
    Matrix,
    Signal,
    Unquantizable,
    Use,
)
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.arrays import to_array
from gsurg.surgery.graph.aten.editor import Editor

_OPERANDS = {
    "linear": ("input", "weight", "bias"),
    "matmul": ("self", "other", None),
    "mm": ("self", "mat2", None),
    "addmm": ("mat1", "mat2", "self"),
}
_OTHER_WEIGHT_USERS = ("conv", "embedding", "lstm", "gru", "rnn", "einsum", "bmm")
_ALWAYS_SWAP = frozenset({"t", "numpy_T", "mT"})
_TRANSPOSES_AND_COPIES = CASTS | _ALWAYS_SWAP | {"transpose", "permute", "clone", "contiguous", "detach"}


def operands(product: Node) -> tuple[Node, Node, Node | None]:
    """Return a product's signal, weight and bias."""
    given = nodes.arguments(product)
    signal, weight, bias = _OPERANDS[nodes.op(product)]
    return given[signal], given[weight], given[bias] if bias else None


def reads_other_weight(node: Node, editor: Editor) -> bool:
    """Tell whether a node that is no plain product has a weight."""
    is_layer = nodes.op(node).startswith(_OTHER_WEIGHT_USERS)
    return is_layer and any(_is_constant(each, editor) for each in node.all_input_nodes)


def product_matrices(node: Node, editor: Editor, names: Mapping[Node, str]) -> Iterator[tuple[Node, Matrix]]:
    """Yield the weight of a product, if it has one. Raises Unquantizable."""
    if nodes.op(node) not in _OPERANDS:
        return
    if node.graph is not editor.graph:
        raise Unquantizable("it is inside a branch or a loop")
    signal, weight, _ = operands(node)
    transposed = nodes.op(node) != "linear"
    stored, flipped = weight, transposed
    while nodes.op(stored) in _TRANSPOSES_AND_COPIES and is_float(stored):  # a cast to integers would round
        flipped ^= _swaps_axes(stored)
        stored = stored.args[0]
    if stored not in editor.weights or not is_float(stored):
        if nodes.op(weight).startswith("torchao::"):
            raise Unquantizable("its weight is quantized already")
        if _is_constant(weight, editor):
            raise Unquantizable("its weight is computed from constants; run fold first")
        if _is_constant(signal, editor):
            raise Unquantizable("its constant is the left operand, and XNNPACK takes only a right one")
        return
    if editor.weights[stored].ndim != 2:
        raise Unquantizable(f"its weight has {editor.weights[stored].ndim} dimensions, not 2")
    if dtype_of(node) == torch.float64:
        raise Unquantizable("it is float64")
    tensor = editor.weights[stored]
    dtype = to_array(torch.empty(0, dtype=dtype_of(weight))).dtype
    layout = Layout(tuple(nodes.example(weight).shape), (1, 0) if transposed else (0, 1))
    use = Use(node, names[weight], dtype, layout, Signal(names[signal]))
    yield stored, Matrix.of(stored.name, partial(load, tensor), flipped, tensor.itemsize, use)


def _swaps_axes(node: Node) -> bool:
    kind = nodes.op(node)
    if kind == "transpose":
        return bool((node.args[1] - node.args[2]) % 2)
    return bool(node.args[1][0] % 2) if kind == "permute" else kind in _ALWAYS_SWAP


def _is_constant(node: Node, editor: Editor, depth: int = CONSTANT_DEPTH) -> bool:
    if node in editor.weights:
        return True
    sources = node.all_input_nodes
    return bool(depth and sources) and all(_is_constant(each, editor, depth - 1) for each in sources)


def load(tensor: torch.Tensor) -> Floats:
    array: Floats = tensor.detach().float().numpy()
    return array


def replace_products(
    editor: Editor, twins: Mapping[Node, Node], matrix: Matrix, quantized: Quantized
) -> None:
    """Rewrite each product that reads the matrix. `twins` maps the nodes of its uses to the editor's copies."""
    stored = [editor.parameter(tensor, f"{matrix.name}_{kind}") for kind, tensor in _tensors(quantized)]
    for node in (twins[use.node] for use in matrix.uses):
        signal, _, bias = operands(node)
        factors = {key: value for key, value in nodes.arguments(node).items() if key in ("alpha", "beta")}
        product = partial(_product, scheme=quantized.scheme, **factors)
        editor.replace(node, editor.trace(product, signal, bias, *stored, at=node))


def _tensors(quantized: Quantized) -> list[tuple[str, torch.Tensor]]:
    return [
        (f"q{quantized.scheme.bits}", torch.from_numpy(quantized.signed_codes()).flatten(1)),
        ("scales", torch.tensor(quantized.scales())),
        ("zeros", torch.zeros(quantized.grid_shape, dtype=torch.int8)),
    ]


def _product(
    signal: Any,
    bias: Any,
    codes: Any,
    scales: Any,
    zeros: Any,
    *,
    scheme: Scheme,
    alpha: float = 1,
    beta: float = 1,
) -> Any:
    """Compute the product exactly as torchao exports it, since XNNPACK's partitioner matches by position."""
    ao, int8, dtype = torch.ops.torchao, torch.int8, signal.dtype
    rows = signal if dtype == torch.float32 else signal.float()
    if ragged := codes.shape[1] - rows.shape[-1]:
        rows = torch.nn.functional.pad(rows, (0, ragged))
    token = [1] * (rows.ndim - 1) + [codes.shape[1]]
    scale, zero = ao.choose_qparams_affine(rows, "ASYMMETRIC", token, int8, -128, 127, None, None, int8)
    rows = ao.quantize_affine(rows, token, scale, zero, int8, -128, 127)
    rows = ao.dequantize_affine(rows, token, scale, zero, int8, -128, 127)
    limits = -scheme.middle, scheme.middle - 1
    weight = ao.dequantize_affine(codes, [1, scheme.block_size], scales, zeros, int8, *limits)

    is_plain_bias = bias is not None and bias.shape == codes.shape[:1] and bias.dtype == torch.float32
    fused = is_plain_bias and alpha == beta == 1
    result = torch.nn.functional.linear(rows, weight, bias if fused else None)
    result = result if dtype == torch.float32 else result.to(dtype)
    result = result if alpha == 1 else result * alpha
    return result if fused or bias is None else result + (bias if beta == 1 else bias * beta)
