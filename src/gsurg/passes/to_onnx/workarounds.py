"""Rewrites the operators that torch's ONNX exporter translates wrongly into equal forms that it gets right."""

import math
import operator
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from gsurg.passes._shared.workarounds import Rule, Signs
from gsurg.surgery.graph.aten import nodes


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


def _typed_range(dtype: torch.dtype, name: str, given: dict[str, Any]) -> torch.Tensor:
    """With no type given, a float start and an integer end would meet in one Range."""
    return torch.arange(given.get("start", 0), given["end"], given.get("step", 1), dtype=dtype)


def _exact_division(name: str, given: dict[str, Any]) -> Any:
    """ONNX's Div rounds toward zero, which is wrong for `-(-T // 8)`. Without a remainder, that does not matter."""
    dividend, divisor = given["operands"]
    return (dividend - dividend % divisor) // divisor
