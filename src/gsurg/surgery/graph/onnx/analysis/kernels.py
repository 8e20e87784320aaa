"""NumPy implementations of the operators that constant folding meets most.

A kernel raises ValueError where ONNX leaves the result undefined. Those that only move elements work on
arrays of symbolic sizes too.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.analysis.slices import selected
from gsurg.surgery.graph.onnx.graphs import attribute

Kernel = Callable[..., Any]
"""Takes the node, its output's shape, and an array or None for each input."""


def _listed(node: ir.Node, name: str, given: Array | None) -> list[int]:
    return list(attribute(node, name, ()) if given is None else given.ravel().tolist())


def _slice(node: ir.Node, _: Any, x: Array, *arguments: Array | None) -> Array:
    names = ("starts", "ends", "axes", "steps")
    given = zip(names, (*arguments, *[None] * 4), strict=False)
    starts, ends, axes, steps = (_listed(node, *pair) for pair in given)
    index = [slice(None)] * x.ndim
    for axis, *cut in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        taken = selected(x.shape[axis], *cut)
        stop = taken.stop if taken.stop >= 0 else None
        index[axis] = slice(taken.start, stop, taken.step) if taken else slice(0)
    return x[tuple(index)]


def _reshape(node: ir.Node, shape: tuple[int, ...], x: Array, *_: Any) -> Array:
    return x.reshape(shape)


MOVES: dict[str, Kernel] = {
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Concat": lambda node, _, *parts: np.concatenate(parts, attribute(node, "axis")),
    "Expand": lambda _, shape, x, sizes: np.broadcast_to(x, shape),
    "Gather": lambda node, _, x, indices: np.take(x, indices, attribute(node, "axis", 0)),
    "Slice": _slice,
    "Tile": lambda _, shape, x, repeats: np.tile(x, repeats),
    "Transpose": lambda node, _, x: x.transpose(attribute(node, "perm") or None),
}


def _divide(node: ir.Node, _: Any, a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ValueError("integer division by zero")
    return (a - np.fmod(a, b)) // b  # toward zero


def _mod(node: ir.Node, _: Any, a: Array, b: Array) -> Any:
    if a.dtype.kind != "f" and not b.all():
        raise ValueError("integer division by zero")
    return np.fmod(a, b) if attribute(node, "fmod") else np.mod(a, b)


def _power(node: ir.Node, _: Any, a: Array, b: Array) -> Any:
    if a.dtype.kind != "f" and (b < 0).any():
        raise ValueError("a negative power of an integer")
    return np.power(a, b)


def _cast(x: Array, dtype: ir.DataType) -> Array:
    if x.dtype.kind == "f" and dtype.is_integer():
        limits, whole = np.iinfo(dtype.numpy()), np.trunc(x.astype(np.float64))
        if not ((whole >= limits.min) & (whole < float(limits.max + 1))).all():
            raise ValueError("out of the integer type's range")
    return x.astype(dtype.numpy(), copy=False)


def _constant_of_shape(node: ir.Node, shape: tuple[int, ...], _: Array) -> Array:
    value = attribute(node, "value")
    return np.broadcast_to(np.float32(0) if value is None else value.numpy().reshape(()), shape)


def _range(node: ir.Node, shape: tuple[int, ...], start: Array, _: Array, step: Array) -> Any:
    return start.reshape(()) + np.arange(shape[0]) * step.reshape(())


def _reduction(function: Callable[..., Any]) -> Kernel:
    def kernel(node: ir.Node, _: Any, x: Array, given: Array | None = None) -> Any:
        no_axes = () if attribute(node, "noop_with_empty_axes") else None
        axes = tuple(_listed(node, "axes", given)) or no_axes
        wide = x.astype(np.float64) if x.dtype.kind == "f" else x
        return function(wide, axis=axes, keepdims=bool(attribute(node, "keepdims", 1)))

    return kernel


def _elementwise(function: Callable[..., Any]) -> Kernel:
    return lambda node, shape, *arrays: function(*arrays)


_NAMED_AS_IN_NUMPY = ["Abs", "Add", "Ceil", "Cos", "Equal", "Exp", "Floor", "Greater", "Less", "Log"]
_NAMED_AS_IN_NUMPY += ["MatMul", "Reciprocal", "Sin", "Sqrt", "Tanh", "Where"]
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in _NAMED_AS_IN_NUMPY},
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Not", "Or")},
    "GreaterOrEqual": np.greater_equal,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Sub": np.subtract,
}

ARITHMETIC: dict[str, Kernel] = {
    **{name: _elementwise(function) for name, function in _UFUNCS.items()},
    "Cast": lambda node, _, x: _cast(x, ir.DataType(attribute(node, "to"))),
    "ConstantOfShape": _constant_of_shape,
    "Div": _divide,
    "Mod": _mod,
    "Pow": _power,
    "Range": _range,
    "ReduceL2": _reduction(lambda x, **how: np.sqrt(np.sum(x * x, **how))),
    "ReduceMean": _reduction(np.mean),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
}
