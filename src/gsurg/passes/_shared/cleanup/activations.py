"""Rules for GELU, which is matched as a polynomial so that the order of its products does not matter."""

import math
from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES = RuleSet()
Polynomial = dict[tuple[int, int], float]
"""The coefficient of each power of x and of the curve."""

_TANH_SCALE = math.sqrt(2 / math.pi)
_ARGUMENTS: dict[str, Polynomial] = {
    "Erf": {(1, 0): 1 / math.sqrt(2)},
    "Tanh": {(1, 0): _TANH_SCALE, (3, 0): 0.044715 * _TANH_SCALE},
}
_X_TIMES_ONE_PLUS_CURVE = ((1, 0), (1, 1))
_ARITHMETIC = ("Add", "Div", "Mul", "Pow")
_TOLERANCE = 3e-6  # the constants as float32, or written with six digits
_DEEPEST_OPERAND, _DEEPEST_TERM = 3, 6
"""Nodes back from the root to the curve in `x * (1 + curve) / 2`, and from any value to `x` in the tanh form."""


@RULES.at("Mul", "Div")
def gelu(node: ir.Node, g: Editor) -> Replacement:
    if (found := find_gelu(node, g)) is None:
        return None
    if g.opset < 20:
        raise Decline(f"Gelu needs opset 20, and the model has {g.opset}; set-opset raises it")
    x, curve = found
    return g.op("Gelu", x, approximate="tanh" if curve == "Tanh" else None)


def find_gelu(node: ir.Node, g: Editor, gain: float = 1.0) -> tuple[ir.Value, str] | None:
    """Match a node that computes `gain * gelu(x)`, and return `x` and the curve that it uses: Erf or Tanh."""
    nearby = list(_operands(node, g, _DEEPEST_OPERAND))
    for curve in nearby:
        function = g.private_producer(curve, *_ARGUMENTS)
        for x in nearby if function is not None and g.dtype(curve) == ir.DataType.FLOAT else ():
            assert function is not None
            any_rank = g.shape(x) is not None and g.shape(x) == g.shape(node.outputs[0])
            expand = _Expansion(x, curve, g, any_rank)
            outside = dict.fromkeys(_X_TIMES_ONE_PLUS_CURVE, gain / 2)
            inside = _is_close(expand(function.inputs[0]), _ARGUMENTS[function.op_type])
            if inside and _is_close(expand(node.outputs[0]), outside):
                return x, function.op_type
    return None


def _operands(node: ir.Node, g: Editor, depth: int) -> Iterator[ir.Value]:
    for value in filter(None, node.inputs):
        yield value
        if depth > 1 and (inner := g.producer(value, "Add", "Div", "Mul")):
            yield from _operands(inner, g, depth - 1)


class _Expansion:
    """Expands arithmetic on `x`, the curve's output and constants into a polynomial."""

    def __init__(self, x: ir.Value, curve: ir.Value, g: Editor, any_rank: bool) -> None:
        self._variables: dict[ir.Value | None, Polynomial] = {x: {(1, 0): 1.0}, curve: {(0, 1): 1.0}}
        self._g, self._any_rank = g, any_rank

    def __call__(self, value: ir.Value | None, depth: int = _DEEPEST_TERM) -> Polynomial | None:
        g = self._g
        if value in self._variables:
            return self._variables[value]
        if (number := g.scalar(value)) is not None:
            return {(0, 0): number} if self._any_rank or g.shape(value) == () else None
        node = g.producer(value, *_ARITHMETIC) if depth else None
        left = node and self(node.inputs[0], depth - 1)
        right = left and node and self(node.inputs[1], depth - 1)
        if not (node and left and right):
            return None
        number = right.get((0, 0)) if len(right) == 1 else None
        match node.op_type:
            case "Add":
                return {power: left.get(power, 0) + right.get(power, 0) for power in left | right}
            case "Mul":
                return _times(left, right)
            case "Div" if number:
                return _times(left, {(0, 0): 1 / number})
            case "Pow" if number in (2, 3):
                return _times(left, left if number == 2 else _times(left, left))
        return None


def _times(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for (a, b), first in left.items():
        for (c, d), second in right.items():
            result[a + c, b + d] += first * second
    return result


def _is_close(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None or found.keys() != wanted.keys():
        return False
    return all(math.isclose(found[power], wanted[power], rel_tol=_TOLERANCE) for power in wanted)
