"""Describes a torch program as a flow. Branches and loops stay float32."""

from typing import Any

import numpy as np
import torch
from torch.fx import Node

from gsurg.passes._shared.floats.flow import Op, Value
from gsurg.passes._shared.lossy.aten import CASTS, dtype_of, is_float, label
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import Interface

_HALF_KINDS = {
    "MatMul": "matmul mm bmm einsum",
    "Gemm": "linear addmm baddbmm",
    "Conv": "conv1d conv2d conv3d convolution",
    "ConvTranspose": "conv_transpose1d conv_transpose2d conv_transpose3d",
    "Attention": "scaled_dot_product_attention",
    "Identity": "alias clone contiguous detach dropout",
    "Reshape": "view view_copy _unsafe_view reshape flatten unflatten squeeze unsqueeze expand repeat permute "
    "permute_copy transpose t numpy_T mT flip slice select narrow split split_with_sizes chunk "
    "unbind pad constant_pad_nd",
    "Concat": "cat stack",
    "Gather": "embedding index index_select gather",
    "Add": "add",
    "Sub": "sub rsub",
    "Mul": "mul",
    "Div": "div reciprocal",
    "Pow": "pow square",
    "Sqrt": "sqrt rsqrt",
    "Log": "log log2 log10 log1p",
    "Clip": "clamp clamp_min clamp_max hardtanh maximum minimum",
    "Sin": "sin",
    "Cos": "cos",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "Softmax": "softmax _softmax log_softmax _log_softmax",
    "ReduceMean": "mean avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d",
    "Where": "where masked_fill",
    "Relu": "relu relu6 leaky_relu prelu elu gelu silu hardswish hardsigmoid glu abs neg exp max_pool1d max_pool2d",
}
_WIDE_KINDS = {
    "LayerNormalization": "layer_norm native_layer_norm group_norm native_group_norm instance_norm rms_norm "
    "batch_norm _native_batch_norm_legit_no_training var std var_mean linalg_vector_norm norm",
    "ReduceSum": "sum",
    "CumSum": "cumsum",
    "Range": "arange linspace",
    "Round": "round ceil floor trunc remainder fmod argmax argmin topk",
    "Atan": "atan atan2 angle",
}
_KINDS = {
    name: kind for kind, names in (*_HALF_KINDS.items(), *_WIDE_KINDS.items()) for name in names.split()
}
_TAKE_NUMBERS = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "Clip", "Where"})
SHAPE_READERS = frozenset({"sym_size", "sym_numel"})


class AtenFlow:
    def __init__(self, editor: Editor) -> None:
        self._weights = editor.weights
        self.names = Interface.of(editor.program).names(editor.program)
        self.values: dict[Node, Value] = {}
        self.nodes: dict[Op, Node] = {}
        for node in editor.graph.nodes:
            if node.op == "call_function" and nodes.op(node) not in ("getitem", *SHAPE_READERS):
                self._add(node)

    def _add(self, node: Node) -> None:
        operands: list[Node] = []
        torch.fx.map_arg((node.args, node.kwargs), operands.append)
        if nodes.op(node) == "addmm":
            operands = [*operands[1:], operands[0]]  # the bias comes last, as elsewhere
        results = [node] if nodes.is_tensor(node) else [n for n in node.users if nodes.op(n) == "getitem"]
        inputs, outputs = (
            [self._value(each) for each in side if dtype_of(each) == torch.float32]
            for side in (operands, results)
        )
        if not (inputs or outputs):
            return
        kind = _kind(node)
        if kind in _TAKE_NUMBERS:
            inputs += [_number(each) for each in node.args if type(each) in (int, float)]
        # torchao's quantized products are recognised only with nothing between them and their operands.
        is_plain = all(
            not nodes.op(each).startswith("torchao::")
            and (dtype_of(each) == torch.float32 or not is_float(each))
            for each in operands
        )
        is_split_up = nodes.is_tensor(node) or len(results) == len(node.users)
        has_half = kind in _HALF_KINDS and bool(outputs) and is_plain and is_split_up and _reads_float(node)
        found = Op(label(node), kind, inputs, outputs, has_half, kind == "Gather")
        self.nodes[found] = node

    def _value(self, node: Node) -> Value:
        if node not in self.values:
            found = Value(self.names[node], is_output=any(user.op == "output" for user in node.users))
            if (weight := self._weights.get(node)) is not None:
                found.shape, found.load = tuple(weight.shape), weight.detach().numpy
            else:
                found.is_input = node.op == "placeholder"
            self.values[node] = found
        return self.values[node]


def _kind(node: Node) -> str:
    if nodes.op(node) in CASTS:
        source, target = dtype_of(node.args[0]), dtype_of(node)
        if source == target:
            return "Identity"
        if not is_float(node):
            return "ToInteger"
        return "Cast" if is_float(node.args[0]) or source == torch.bool else "FromInteger"
    return "DFT" if nodes.is_fourier(node) else _KINDS.get(nodes.op(node), nodes.op(node))


def _reads_float(node: Node) -> bool:
    """Check that halving the operands halves the result, which is not so for `integers * 0.5`."""
    tensors = [each for each in node.all_input_nodes if dtype_of(each) == torch.float32]
    ranked = any(nodes.example(each).ndim for each in tensors)
    return bool(tensors) and (ranked or not nodes.is_tensor(node) or not nodes.example(node).ndim)


def _number(number: Any) -> Value:
    return Value(str(number), load=lambda: np.array(number, np.float64))
