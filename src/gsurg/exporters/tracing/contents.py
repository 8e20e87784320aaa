"""Works out what a traced tensor holds, where that follows from sizes and constants alone.

Audio code often takes a length through a tensor, as in `torch.as_tensor(T * 3 / 4).ceil().long()`. torch would
treat the result as data, and then know nothing about it.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.fx import Node

from gsurg.exporters.tracing.ratio import NoFormula, Ratio
from gsurg.exporters.tracing.replay import Replay
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.private_api.torch import schema_of, without_tracing

Array = NDArray[Any]
"""Holds Ratios, or conditions on sizes. An axis of size 1 may stand for a longer one that is the same throughout."""

_MOST_ELEMENTS = 64
"""A tensor of sizes has an element for each axis, row or layer. Anything larger is data."""


def _whole(function: Callable[..., Any]) -> Callable[..., Ratio]:
    def on_ratios(*operands: Ratio) -> Ratio:
        if not all(each.is_whole for each in operands):
            raise NoFormula
        return Ratio(function(*(each.numerator for each in operands)))

    return on_ratios


def _comparison(test: Callable[[Any, Any], Any]) -> Callable[[Ratio, Ratio], Any]:
    return lambda a, b: test((a - b).numerator, 0)


_LARGER, _SMALLER = _whole(torch.sym_max), _whole(torch.sym_min)
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **dict.fromkeys(("div", "truediv", "true_divide"), operator.truediv),
    **dict.fromkeys(("floor_divide", "floordiv"), _whole(operator.floordiv)),
    **dict.fromkeys(("remainder", "mod"), _whole(operator.mod)),
    **dict.fromkeys(("maximum", "clamp_min"), _LARGER),
    **dict.fromkeys(("minimum", "clamp_max"), _SMALLER),
    **{name: _comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "rsub": lambda a, b: b - a,
    "reciprocal": lambda a: Ratio(1) / a,
}
_REDUCTIONS = {"max": _LARGER, "amax": _LARGER, "min": _SMALLER, "amin": _SMALLER}
_REDUCTIONS |= {"all": operator.and_, "any": operator.or_}
ROUNDINGS = ("floor", "ceil", "trunc", "round")
_COPIES = frozenset(
    {"to", "to_copy", "type_as", "clone", "detach", "alias", "contiguous", "lift_fresh_copy", "sym_float"}
    | {"scalar_tensor"}
)
_RESHAPES = frozenset({"view", "reshape", "squeeze", "unsqueeze", "flatten", "expand", "repeat"})
_FILLS = {"ones": 1, "zeros": 0, "full": None}


class Contents:
    def __init__(self, replay: Replay, inputs: Sequence[Node], check_float32: Callable[[Any], None]) -> None:
        """`check_float32` raises NoFormula if a numerator can be too large for float32 to hold its fraction."""
        self._replay, self._inputs, self._check_float32 = replay, set(inputs), check_float32
        self.read: set[Node] = set()
        """All nodes whose values were taken as constants."""

    def of(self, node: Node) -> Any:
        """Return the value as nested lists of numbers and symbolic sizes. Raise NoFormula if it depends on data."""
        if self.is_constant(node):
            return self._constant(node)
        if _sources(node) != nodes.ancestors([node]):  # part of it was overwritten through a view
            raise NoFormula
        numbers = np.frompyfunc(partial(_number, is_float=nodes.example(node).is_floating_point()), 1, 1)
        array = np.asarray(numbers(self._array(node)), object)
        return np.broadcast_to(array, [int(size) for size in nodes.example(node).shape]).tolist()

    def rounded(self, node: Node, how: str) -> Any:
        """Return a symbolic float after `floor`, `ceil`, `trunc` or `round`, in integer arithmetic."""
        return self._round(self._array(node).item(), how).numerator

    def is_constant(self, node: Node) -> bool:
        sources = _sources(node)
        return self._inputs.isdisjoint(sources) and not any(map(nodes.is_random, sources))

    def _constant(self, node: Node) -> Any:
        self.read |= _sources(node)
        value = self._replay.value(node)
        with without_tracing():
            return value.tolist()

    def _array(self, operand: Any) -> Array:
        if not isinstance(operand, Node):
            return np.array(Ratio.of(operand), object)
        example = nodes.example(operand)
        if isinstance(example, torch.SymInt | int | float):
            return self._array(example)
        if operand.op == "call_function" and not self.is_constant(operand):
            return self._as_its_type(self._computed(operand), example)
        if operand in self._inputs or example.numel() > _MOST_ELEMENTS:
            raise NoFormula
        return self._as_its_type(_each(Ratio.of, np.array(self._constant(operand), object)), example)

    def _as_its_type(self, array: Array, example: Any) -> Array:
        if not isinstance(example, torch.Tensor) or example.dtype == torch.float64:
            return array
        is_condition = [not isinstance(each, Ratio) for each in array.flat]
        if example.dtype == torch.bool and all(is_condition):
            return array
        if any(is_condition) or example.dtype not in (torch.float32, torch.int32, torch.int64):
            raise NoFormula
        if example.is_floating_point():
            return _each(partial(replace, is_single=True), array)
        return _each(partial(self._round, how="trunc"), array)

    def _computed(self, node: Node) -> Array:
        name = nodes.op(node).strip("_")
        given = nodes.arguments(node) if schema_of(node.target) else dict(zip(("self", "other"), node.args))  # noqa: B905
        first = node.args[0] if node.args else None
        if (fill := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
            value = self._array(given.get("fill_value", _FILLS[fill]))
            return value.reshape([1] * nodes.example(node).ndim)
        if name in _COPIES:
            return self._array(first)
        if name in ROUNDINGS and not given.get("decimals"):
            return _each(partial(self._round, how=name), self._array(first))
        if name in ("max", "min") and "other" in given:
            name += "imum"
        if name in _ARITHMETIC and given.get("alpha", 1) == 1:
            operands = [self._array(each) for each in node.args[:2]]
            if not all(isinstance(each, Ratio) for operand in operands for each in operand.flat):
                raise NoFormula
            result = _each(_ARITHMETIC[name], *operands)
            how = given.get("rounding_mode")
            return _each(partial(self._round, how=how), result) if how else result
        if name == "clamp":
            limits = ((_LARGER, given["min"]), (_SMALLER, given["max"]))
            result = self._array(first)
            for limit, bound in limits:
                result = result if bound is None else _each(limit, result, self._array(bound))
            return result
        return self._moved(node, name, given)

    def _moved(self, node: Node, name: str, given: dict[str, Any]) -> Array:
        """Evaluate an operator that only picks, joins or rearranges elements."""
        first, example = node.args[0] if node.args else None, nodes.example(node)
        if name in ("stack", "cat"):
            parts = [np.broadcast_to(self._array(each), _static_shape(each)) for each in given["tensors"]]
            return (np.stack if name == "stack" else np.concatenate)(parts, given["dim"])
        if name == "getitem" and nodes.op(first) in ("sort", "max", "min") and node.args[1] == 0:
            name, first = "sort", nodes.arguments(first)["self"]
        elif name not in (*_REDUCTIONS, *_RESHAPES, "select") or not nodes.is_tensor(node):
            raise NoFormula
        array = self._array(first)
        if name in ("all", "any") and any(isinstance(each, Ratio) for each in array.flat):
            raise NoFormula
        if array.size == 1:
            return array.reshape([1] * example.ndim)
        if name in _REDUCTIONS and example.ndim == 0:
            return np.array(reduce(_REDUCTIONS[name], array.flat), object)
        array = np.broadcast_to(array, _static_shape(first))
        if name == "select" and isinstance(given["index"], int):
            return np.asarray(array.take(given["index"], given["dim"]), object)
        if name in _RESHAPES and array.size == math.prod(_static_shape(node)):
            return array.reshape(_static_shape(node))
        raise NoFormula

    def _round(self, value: Ratio, how: str) -> Ratio:
        if value.is_single:
            self._check_float32(value.numerator)
        return Ratio(getattr(value, how)())


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _number(value: Any, is_float: bool) -> Any:
    if not isinstance(value, Ratio):
        return value
    if not value.is_whole:
        raise NoFormula
    return torch.sym_float(value.numerator) if is_float else value.numerator


def _static_shape(node: Node) -> tuple[int, ...]:
    if nodes.dynamic_axes(node):
        raise NoFormula
    return tuple(nodes.example(node).shape)


def _sources(node: Node) -> set[Node]:
    """Find all that a value depends on, also through writes into it."""
    found = nodes.ancestors([node])
    while written := {writer for each in found for writer in _writers(each)} - found:
        found |= nodes.ancestors(written)
    return found


def _writers(node: Node) -> list[Node]:
    """Find the operators that write into a view of a value. A write into the value itself gives a new node."""
    views = [user for user in node.users if user.args and user.args[0] is node and _is_view(user)]
    direct = [user for view in views for user in view.users if nodes.mutates(user) and user.args[0] is view]
    return direct + [writer for view in views for writer in _writers(view)]


def _is_view(node: Node) -> bool:
    schema = schema_of(node.target)
    return bool(schema and schema.returns and schema.returns[0].alias_info and not schema.is_mutable)
