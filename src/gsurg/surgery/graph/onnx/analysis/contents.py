"""Follows the elements of small integer tensors symbolically, since graphs compute shapes in them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import kernels
from gsurg.surgery.graph.onnx.analysis.facts import Array, Knowledge
from gsurg.surgery.graph.onnx.analysis.sizes import Size, divide_exactly, floor_divide, product
from gsurg.surgery.graph.onnx.graphs import attribute

Binary = Callable[[Size, Size, Knowledge], Any]
"""An operator on two sizes. It gives None where the answer depends on the input's size."""


def _less(a: Size, b: Size, known: Knowledge) -> bool | None:
    if _is_positive(b - a, known):
        return True
    return False if known.not_negative(a - b) else None


def _is_positive(size: Size, known: Knowledge) -> bool:
    return known.not_negative(size - 1)


def _not(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def _equal(a: Size, b: Size, known: Knowledge) -> bool | None:
    if a == b:
        return True
    return False if _is_positive(a - b, known) or _is_positive(b - a, known) else None


def _divide(a: Size, b: Size, known: Knowledge) -> Size | None:
    """Divide sizes. ONNX rounds toward zero, which is the floor only if the dividend is not negative."""
    if (quotient := divide_exactly(a, b)) is not None:
        return quotient
    return floor_divide(a, b) if isinstance(b, int) and b > 0 and known.not_negative(a) else None


def _mod(a: Size, b: Size, known: Knowledge) -> Size | None:
    quotient = _divide(a, b, known)
    return None if quotient is None else a - quotient * b


def _larger(a: Size, b: Size, known: Knowledge) -> Size | None:
    return a if known.not_negative(a - b) else b if known.not_negative(b - a) else None


_BINARY: dict[str, Binary] = {
    "Add": lambda a, b, _: a + b,
    "Div": _divide,
    "Equal": _equal,
    "Greater": lambda a, b, known: _less(b, a, known),
    "GreaterOrEqual": lambda a, b, known: _not(_less(a, b, known)),
    "Less": _less,
    "LessOrEqual": lambda a, b, known: _not(_less(b, a, known)),
    "Max": _larger,
    "Min": lambda a, b, known: None if (larger := _larger(a, b, known)) is None else a + b - larger,
    "Mod": _mod,
    "Mul": lambda a, b, _: a * b,
    "Sub": lambda a, b, _: a - b,
}


def content_of(node: ir.Node, known: Knowledge, shape: tuple[int, ...]) -> Array | None:
    """Return the elements of the node's output, which has this shape, as sizes or booleans."""
    result = _compute(node, known, shape)
    if result is None:
        return None
    result = np.array(result, object).reshape(shape)
    return None if any(element is None for element in result.flat) else result


def _compute(node: ir.Node, known: Knowledge, shape: tuple[int, ...]) -> Any:
    op_type, first = node.op_type, node.inputs[0]
    if op_type in ("Shape", "Size"):
        dims = known.shape(first)
        if dims is None:
            return None
        return product(dims) if op_type == "Size" else dims[attribute(node, "start") : attribute(node, "end")]

    # These inputs hold sizes. The others must be constant.
    count = len(node.inputs) if op_type in _BINARY or op_type == "Concat" else 1
    followed = (1, 2) if op_type == "Where" else range(count)
    arrays = [(known.content if i in followed else known.small)(value) for i, value in enumerate(node.inputs)]
    if any(array is None and value is not None for array, value in zip(arrays, node.inputs, strict=True)):
        return None
    return _apply(node, known, shape, arrays)


def _apply(node: ir.Node, known: Knowledge, shape: tuple[int, ...], arrays: list[Any]) -> Any:
    match node.op_type, arrays:
        case op_type, [left, right] if op_type in _BINARY:
            return [_BINARY[op_type](a, b, known) for a, b in np.broadcast(left, right)]
        case op_type, _ if op_type in kernels.MOVES:
            return kernels.MOVES[op_type](node, shape, *arrays)
        case "Cast", [sizes] if attribute(node, "to") == ir.DataType.INT64:
            return sizes
        case "Neg", [sizes]:
            return list(map(operator.neg, sizes.flat))
        case "Abs", [sizes]:
            return [_larger(size, -size, known) for size in sizes.flat]
        case "Where", _:
            return np.where(*arrays)
        case "ReduceProd", [sizes, *_] if np.prod(shape) == 1:
            return product(sizes.flat)
    return None
