"""The ONNX operators that a host formula can express, and those that only move elements."""

from collections.abc import Callable
from functools import reduce
from math import log, pi, sqrt
from typing import Any

import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import attribute, op, subgraphs

Term = Any
"""A number, a variable, a PerBin, or a tuple of a host function's name and its arguments."""
Translation = Callable[..., Term]
"""Takes a node and a term for each input, or None for one that is left out, and returns the node's term."""
_NO_BOUND = 3e38  # exporters write float32's largest number for a Clip's missing bound

_MOVES = frozenset(
    {"Concat", "ConcatFromSequence", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"}
    | {"Pad", "Reshape", "SequenceAt", "SequenceConstruct", "Slice", "Split", "SplitToSequence", "Squeeze"}
    | {"Tile", "Transpose", "Unsqueeze"}
)


def moves_data(node: ir.Node) -> bool:
    if op(node) == "If":  # the legacy exporter's `squeeze` of an axis with an unknown size
        return {op(each) for graph in subgraphs(node) for each in graph} <= _MOVES | {"Constant"}
    return op(node) in _MOVES


def _direct(function: str) -> Translation:
    return lambda _, *terms: (function, *terms)


def _chained(function: str) -> Translation:
    return lambda _, *terms: reduce(lambda left, right: (function, left, right), terms)


def _clip(node: ir.Node, x: Term, low: Term = None, high: Term = None) -> Term:
    for function, bound in (("max", attribute(node, "min", low)), ("min", attribute(node, "max", high))):
        if bound is not None and not (isinstance(bound, float) and abs(bound) > _NO_BOUND):
            x = function, x, bound
    return x


def _cast(node: ir.Node, x: Term, *_: Term) -> Term:
    dtype = ir.DataType(attribute(node, "to", ir.DataType.FLOAT))
    if dtype == ir.DataType.BOOL:
        return "not", ("equal", x, 0.0)
    return x if dtype.is_floating_point() else ("trunc", x)


def _gelu(node: ir.Node, x: Term) -> Term:
    if attribute(node, "approximate") == "tanh":
        curve: Term = "tanh", ("mul", ("add", x, ("mul", ("pow", x, 3.0), 0.044715)), sqrt(2 / pi))
    else:
        curve = "erf", ("div", x, sqrt(2))
    return "mul", ("mul", x, 0.5), ("add", curve, 1.0)


def _below_zero(x: Term, negative: Term) -> Term:
    return "where", ("greater", x, 0.0), x, negative


def _hard_sigmoid(x: Term, alpha: float, beta: float) -> Term:
    return "min", ("max", ("add", ("mul", x, alpha), beta), 0.0), 1.0


def _atan2(_: ir.Node, y: Term, x: Term) -> Term:
    slope = "atan", ("div", y, x)
    turned = "add", slope, ("where", ("greater", 0.0, y), -pi, pi)
    off_axis = "where", ("greater", x, 0.0), slope, turned
    return "where", ("equal", x, 0.0), ("mul", ("sign", y), pi / 2), off_axis


_SAME_NAME = (
    {"Abs", "Add", "And", "Atan", "Ceil", "Cos", "Div", "Equal", "Erf", "Exp", "Floor", "Greater", "IsNaN"}
    | {"Log", "Mul", "Neg", "Not", "Or", "Pow", "Round", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Sub"}
    | {"Tanh", "Where"}
)

ELEMENTWISE: dict[str, Translation] = {
    **{name: _direct(name.lower()) for name in _SAME_NAME},
    "Atan2": _atan2,  # ONNX has none, but the mirror of a torch program does
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Elu": lambda node, x: _below_zero(x, ("mul", ("sub", ("exp", x), 1.0), attribute(node, "alpha", 1.0))),
    "Gelu": _gelu,
    "GreaterOrEqual": _direct("greater_equal"),
    "HardSigmoid": lambda node, x: _hard_sigmoid(
        x, attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    ),
    "HardSwish": lambda _, x: ("mul", x, _hard_sigmoid(x, 1 / 6, 0.5)),
    "LeakyRelu": lambda node, x: _below_zero(x, ("mul", x, attribute(node, "alpha", 0.01))),
    "Less": lambda _, a, b: ("greater", b, a),
    "LessOrEqual": lambda _, a, b: ("greater_equal", b, a),
    "Log10": lambda _, x: ("div", ("log", x), log(10)),
    "Log1p": lambda _, x: ("log", ("add", x, 1.0)),
    "Max": _chained("max"),
    "Min": _chained("min"),
    "Mish": lambda _, x: ("mul", x, ("tanh", ("softplus", x))),
    "PRelu": lambda _, x, slope: _below_zero(x, ("mul", x, slope)),
    "Reciprocal": lambda _, x: ("div", 1.0, x),
    "Relu": lambda _, x: ("max", x, 0.0),
    "Softsign": lambda _, x: ("div", x, ("add", ("abs", x), 1.0)),
    "Sum": _chained("add"),
    "Swish": lambda node, x: ("mul", x, ("sigmoid", ("mul", x, attribute(node, "alpha", 1.0)))),
    "Tan": lambda _, x: ("div", ("sin", x), ("cos", x)),
}

# Each takes what the reduction spans, "clip" or "batch", and its operand.
REDUCTIONS: dict[str, Callable[[str, Term], Term]] = {
    "ReduceMax": lambda span, x: (f"{span}_max", x),
    "ReduceMean": lambda span, x: (f"{span}_mean", x),
    "ReduceMin": lambda span, x: ("neg", (f"{span}_max", ("neg", x))),
}
