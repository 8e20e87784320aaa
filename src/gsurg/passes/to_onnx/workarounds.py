"""Rewrites the operators that torch's ONNX exporter lacks or translates wrongly into equal forms that it gets right."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional

from gsurg.passes._shared.workarounds import Rule, Signs
from gsurg.surgery.graph.aten import nodes

_LOG_SUMS = ("logaddexp", "logaddexp2", "log_sigmoid")
_ELEMENTWISE: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "copysign": lambda a, b: torch.where(_has_sign_bit(b), -a.abs(), a.abs()),
    "fmax": lambda a, b: torch.where((a > b) | b.isnan(), a, b),
    "fmin": lambda a, b: torch.where((a < b) | b.isnan(), a, b),
    "hypot": lambda a, b: (a * a + b * b).sqrt(),
}


def rule_for(node: Node, signs: Signs) -> Rule | None:
    name = nodes.op(node)
    if name in ("atan2", "arctan2"):
        return partial(_atan2, nodes.example(node).dtype)
    if (
        name == "arange"
        and nodes.arguments(node)["dtype"] is None
        and nodes.example(node).is_floating_point()
    ):
        return partial(_typed_range, nodes.example(node).dtype)
    if name in _LOG_SUMS:
        return partial(_log_of_sum, nodes.example(node).dtype)
    if name in ("adaptive_avg_pool1d", "adaptive_avg_pool2d") and _has_moving_bins(node):
        return _by_bins
    if name == "upsample_linear1d" and _scales_exactly(nodes.arguments(node)):
        return _as_resize
    if name in ("median", "kthvalue") and "dim" in nodes.arguments(node):
        return _by_rank
    if name == "searchsorted" and _is_plain_search(nodes.arguments(node)):
        return _by_buckets
    if name in ("cdist", "_cdist_forward") and nodes.arguments(node)["p"] == 2:
        return _distances
    if name in _ELEMENTWISE:
        return partial(_elementwise, nodes.example(node).dtype)
    if node.target is operator.floordiv and any(map(signs.may_be_negative, node.args)):
        return _exact_division
    return None


def _atan2(dtype: torch.dtype, name: str, given: dict[str, Any]) -> torch.Tensor:
    """The exporter's own form gives -pi on the negative real axis, where torch gives pi."""
    y, x = given["self"].to(dtype), given["other"].to(dtype)
    slope = torch.atan(torch.where((x == 0) & (y == 0), y, y / x))
    turned = torch.where(_has_sign_bit(y), slope - math.pi, slope + math.pi)
    return torch.where(_has_sign_bit(x), turned, slope)


def _has_sign_bit(x: torch.Tensor) -> torch.Tensor:
    return (x < 0) | (x.reciprocal() < 0)


def _log_of_sum(dtype: torch.dtype, name: str, given: dict[str, Any]) -> torch.Tensor:
    """Take the larger exponent out first. The exporter's own forms overflow from about 88 on."""
    a = given["self"].to(dtype)
    if name == "log_sigmoid":
        return -functional.softplus(-a)
    b, unit = given["other"].to(dtype), math.log(2) if name == "logaddexp2" else 1
    gap = torch.where(a == b, 0, -(a - b).abs())  # two equal infinities have no difference
    return torch.maximum(a, b) + (
        functional.softplus(gap) if unit == 1 else functional.softplus(gap * unit) / unit
    )


def _has_moving_bins(node: Node) -> bool:
    """Tell whether a dynamic axis is pooled to a fixed number of bins, whose widths the exporter would freeze."""
    given = nodes.arguments(node)
    counts = given["output_size"]
    lengths = nodes.example(given["self"]).shape[-len(counts) :]
    is_fixed = all(isinstance(count, int) for count in counts)
    return is_fixed and max(counts) > 1 and not all(isinstance(length, int) for length in lengths)


def _by_bins(name: str, given: dict[str, Any]) -> torch.Tensor:
    """Pool each axis by a product with a matrix that marks the frames of each bin."""
    x: torch.Tensor = given["self"]
    for axis, count in enumerate(given["output_size"], -len(given["output_size"])):
        length = x.shape[axis]
        starts, bins = torch.arange(length)[:, None] * count, torch.arange(count) * length
        overlaps = ((starts < bins + length) & (bins < starts + count)).to(x.dtype)
        x = (x.transpose(axis, -1) @ (overlaps / overlaps.sum(0))).transpose(axis, -1)
    return x.contiguous()


def _scales_exactly(given: dict[str, Any]) -> bool:
    """Tell whether the factor is a power of two. With any other, a Resize rounds its positions unlike torch."""
    factors = given.get("scale_factors")
    return factors is not None and not given["align_corners"] and math.frexp(factors[0])[0] == 0.5


def _as_resize(name: str, given: dict[str, Any]) -> torch.Tensor:
    """In two dimensions the exporter writes a Resize. In one it writes index lookups, which cannot stream."""
    plane, factors = given["input"].unsqueeze(-2), (1.0, *given["scale_factors"])
    return functional.interpolate(plane, scale_factor=factors, mode="bilinear").squeeze(-2)


def _by_rank(name: str, given: dict[str, Any]) -> list[torch.Tensor]:
    """Take the last of the smallest values. Of two middle ones, torch's median is the lower."""
    x, axis = given["self"], given["dim"]
    rank = given["k"] if name == "kthvalue" else (x.shape[axis] + 1) // 2
    found = [each.select(axis, -1) for each in x.topk(rank, axis, largest=False)]
    return [each.unsqueeze(axis) for each in found] if given["keepdim"] else found


def _is_plain_search(given: dict[str, Any]) -> bool:
    is_one_table = nodes.example(given["sorted_sequence"]).ndim == 1
    return is_one_table and given["sorter"] is None and isinstance(given["self"], Node)


def _by_buckets(name: str, given: dict[str, Any]) -> torch.Tensor:
    is_right = given["right"] or given["side"] == "right"
    return torch.bucketize(
        given["self"], given["sorted_sequence"], out_int32=given["out_int32"], right=is_right
    )


def _distances(name: str, given: dict[str, Any]) -> torch.Tensor:
    """Expand the square, as torch does for all but a few rows, so that no difference of each pair is stored."""
    a, b = given["x1"], given["x2"]
    squares = a.square().sum(-1, keepdim=True) + b.square().sum(-1).unsqueeze(-2)
    return (squares - 2 * (a @ b.mT)).clamp(min=0).sqrt()


def _elementwise(dtype: torch.dtype, name: str, given: dict[str, Any]) -> torch.Tensor:
    a, b = given["self"].to(dtype), given["other"]
    return _ELEMENTWISE[name](a, b.to(dtype) if isinstance(b, torch.Tensor) else torch.full_like(a, b))


def _typed_range(dtype: torch.dtype, name: str, given: dict[str, Any]) -> torch.Tensor:
    """With no type given, a float start and an integer end would meet in one Range."""
    return torch.arange(given.get("start", 0), given["end"], given.get("step", 1), dtype=dtype)


def _exact_division(name: str, given: dict[str, Any]) -> Any:
    """ONNX's Div rounds toward zero, which is wrong for `-(-T // 8)`. Without a remainder, that does not matter."""
    dividend, divisor = given["operands"]
    return (dividend - dividend % divisor) // divisor
