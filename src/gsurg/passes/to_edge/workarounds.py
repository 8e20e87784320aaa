"""Rewrites the operators that ExecuTorch fails on into equal forms that it runs."""

from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.nn import functional

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor

_VIEWS = frozenset({"view", "reshape", "transpose", "permute", "contiguous", "alias", "dropout"})
_ADDED_AXIS = {"stride": 1, "dilation": 1, "padding": 0, "output_padding": 0}
"""What each setting of a convolution is along an added axis of size 1."""


def apply_workarounds(program: ExportedProgram) -> ExportedProgram:
    editor = Editor(program)
    for node in list(editor.graph.nodes):
        if rule := _rule_for(node):
            editor.replace(node, editor.trace(rule, nodes.op(node), nodes.arguments(node), at=node))
    return editor.finish()


def _rule_for(node: Node) -> Callable[[str, dict[str, Any]], torch.Tensor] | None:
    if nodes.op(node) in ("rand_like", "randn_like"):
        return _by_shape
    if nodes.op(node) in ("conv1d", "conv_transpose1d") and nodes.dynamic_axes(node) > 1:
        return _in_two_dimensions
    is_attention = nodes.op(node) == "scaled_dot_product_attention" and nodes.example(node).ndim == 4
    return _in_a_fixed_layout if is_attention and _is_viewed(node) else None


def _is_viewed(node: Node) -> bool:
    users = [user for user in node.users if nodes.op(user) in _VIEWS]
    return any(nodes.op(user) == "view" or _is_viewed(user) for user in users)


def _in_a_fixed_layout(name: str, given: dict[str, Any]) -> torch.Tensor:
    """Pin the memory layout of attention's result. Decomposition changes it, which breaks the model's `view`."""
    result = functional.scaled_dot_product_attention(**given)
    return result.transpose(1, 2).clone(memory_format=torch.contiguous_format).transpose(1, 2)


def _by_shape(name: str, given: dict[str, Any]) -> torch.Tensor:
    like = given["self"]
    return getattr(torch, name.removesuffix("_like"))(like.shape, dtype=given["dtype"] or like.dtype)


def _in_two_dimensions(name: str, given: dict[str, Any]) -> torch.Tensor:
    """Write a 1-D convolution as a 2-D one. XNNPACK's own conversion allows only one dynamic size."""
    settings = {
        key: given[key] if isinstance(given[key], str) else (neutral, given[key][0])
        for key, neutral in _ADDED_AXIS.items()
        if key in given
    }
    convolve = getattr(functional, name.replace("1d", "2d"))
    x, weight = given["input"].unsqueeze(-2), given["weight"].unsqueeze(-2)
    return convolve(x, weight, given["bias"], groups=given["groups"], **settings).squeeze(-2)
