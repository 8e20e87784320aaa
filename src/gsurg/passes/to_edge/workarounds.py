"""Rewrites the operators that ExecuTorch fails on into equal forms that it runs."""

import operator
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional

from gsurg.passes._shared.workarounds import Rule, Signs
from gsurg.passes.to_edge import recurrence
from gsurg.surgery.graph.aten import nodes

_LONGEST_UNROLLED = 4
"""A recurrent layer of up to this many steps, as in a streaming model, is faster unrolled, inside XNNPACK."""
_VIEWS = frozenset({"view", "reshape", "transpose", "permute", "contiguous", "alias", "dropout"})
_ADDED_AXIS = {"stride": 1, "dilation": 1, "padding": 0, "output_padding": 0}
"""What each setting of a convolution is along an added axis of size 1."""


def rule_for(node: Node, signs: Signs) -> Rule | None:
    if node.target is operator.mod and any(map(signs.may_be_negative, node.args)):
        return _by_division
    if (
        nodes.op(node) in ("pad", "constant_pad_nd")
        and nodes.arguments(node).get("mode", "constant") == "constant"
    ):
        crops = [signs.may_be_negative(each) for each in nodes.arguments(node)["pad"]]
        return partial(_pad_and_crop, crops) if any(crops) else None
    if nodes.op(node) == "col2im" and any(nodes.arguments(node)["padding"]):
        return _fold_and_crop
    if nodes.op(node) in recurrence.CELLS and "input" in (given := nodes.arguments(node)):
        steps = nodes.example(given["input"]).shape[1 if given["batch_first"] else 0]
        return None if isinstance(steps, int) and steps <= _LONGEST_UNROLLED else recurrence.as_scan
    if nodes.op(node) in ("sort", "argsort") and not nodes.arguments(node).get("stable"):
        return _by_topk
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


def _by_division(name: str, given: dict[str, Any]) -> Any:
    """ExecuTorch's remainder of sizes takes the dividend's sign, which is wrong for `-T % 8`."""
    dividend, divisor = given["operands"]
    return dividend - dividend // divisor * divisor


def _pad_and_crop(crops: list[bool], name: str, given: dict[str, Any]) -> torch.Tensor:
    """ExecuTorch takes no negative padding. `crops` tells for each amount whether it can be negative."""
    x, amounts = given["self"], given["pad"]
    added = [torch.sym_max(each, 0) if crop else each for each, crop in zip(amounts, crops, strict=True)]
    is_padded = any(not isinstance(each, int) or each for each in added)
    result = functional.pad(x, added, value=given["value"]) if is_padded else x
    for first in range(0, len(amounts), 2):
        axis, (before, after) = -1 - first // 2, amounts[first : first + 2]
        if any(crops[first : first + 2]):
            result = result.narrow(axis, added[first] - before, x.shape[axis] + before + after)
    return result


def _fold_and_crop(name: str, given: dict[str, Any]) -> torch.Tensor:
    """torch's own decomposition takes the padding off again by a negative one."""
    (height, width), (top, left) = given["output_size"], given["padding"]
    size = height + 2 * top, width + 2 * left
    whole = functional.fold(given["self"], size, given["kernel_size"], given["dilation"], 0, given["stride"])
    return whole.narrow(-2, top, height).narrow(-1, left, width)


def _by_topk(name: str, given: dict[str, Any]) -> Any:
    """ExecuTorch has no kernel for a sort."""
    x, axis = given["self"], given["dim"]
    values, indices = x.topk(x.shape[axis], axis, largest=given["descending"])
    return [values, indices] if name == "sort" else indices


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
