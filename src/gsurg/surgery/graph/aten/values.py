"""Puts torch's symbolic sizes, and the guards that it recorded on them, into the form that all levels share."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import Interface, port
from gsurg.surgery.graph.aten.rebuild import fake_mode
from gsurg.surgery.graph.values import CONTENT_ELEMENTS, Formula, Guard, ValueInfo, Values

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _over_all(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _over_all(np.add),
    "Mul": _over_all(np.multiply),
    "Max": _over_all(np.maximum),
    "Min": _over_all(np.minimum),
    "And": _over_all(np.logical_and),
    "Or": _over_all(np.logical_or),
    "Not": np.logical_not,
    "FloorDiv": np.floor_divide,
    "CleanDiv": np.floor_divide,
    "Mod": np.mod,
    "PythonMod": np.mod,
    "IntTrueDiv": np.true_divide,
    "FloatTrueDiv": np.true_divide,
    "Pow": np.float_power,
    "PowByNatural": np.float_power,
    "FloatPow": np.float_power,
    "FloorToInt": np.floor,
    "floor": np.floor,
    "CeilToInt": np.ceil,
    "ceiling": np.ceil,
    "TruncToInt": np.trunc,
    "TruncToFloat": np.trunc,
    "RoundToInt": np.round,
    "ToFloat": np.positive,
    "Identity": np.positive,
    "Abs": np.abs,
    "Equality": np.equal,
    "Unequality": np.not_equal,
    "StrictLessThan": np.less,
    "LessThan": np.less_equal,
    "StrictGreaterThan": np.greater,
    "GreaterThan": np.greater_equal,
}
"""NumPy's form of each sympy class that torch writes sizes with."""


def describe_values(program: ExportedProgram, interface: Interface) -> Values:
    formulas, weights, values = _Formulas(program, interface), nodes.weights(program), Values()
    names = interface.names(program)
    for node, name in names.items():
        example, stored = nodes.example(node), weights.get(node)
        content = [formulas.of(example)] if isinstance(example, _SYMBOLIC) else []
        if isinstance(stored, torch.Tensor) and stored.numel() <= CONTENT_ELEMENTS and not stored.is_sparse:
            content = stored.flatten().tolist()
        if isinstance(example, (torch.Tensor, *_SYMBOLIC)):
            values[name] = ValueInfo(
                port(name, example, {}).type,
                tuple(map(formulas.of, getattr(example, "shape", ()))),
                tuple(each for each in content if isinstance(each, int | float | Formula)),
            )
    for name, node in zip(interface.outputs, nodes.user_outputs(program), strict=True):
        values[name] = values[names[node]]
    return values


def recorded_guards(program: ExportedProgram, interface: Interface) -> list[Guard]:
    """List what tracing assumed about the input sizes. A program that was read from a file has few."""
    shape_env = fake_mode(program).shape_env
    if shape_env is None:
        return []
    asserts = [each for group in shape_env.deferred_runtime_asserts.values() for each in group]
    formulas, symbols = _Formulas(program, interface), interface.symbols(program)
    conditions = dict.fromkeys(each.expr for each in (*shape_env.guards, *asserts))
    found = ((each, formulas.translate(each)) for each in conditions)
    return [Guard(str(each.xreplace(symbols)), holds) for each, holds in found if isinstance(holds, Formula)]


class _Formulas:
    """Translates sympy expressions. One that depends on data, or on an unknown function, becomes None."""

    def __init__(self, program: ExportedProgram, interface: Interface) -> None:
        self._done: dict[Any, Any] = {}
        for name, node in zip(interface.inputs, nodes.user_inputs(program), strict=True):
            for axis, size in enumerate(getattr(nodes.example(node), "shape", ())):
                if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
                    self._done.setdefault(size.node.expr, Formula.axis(name, axis))

    def of(self, size: Any) -> Any:
        return self.translate(size.node.expr) if isinstance(size, _SYMBOLIC) else int(size)

    def translate(self, expression: Any) -> Any:
        if expression not in self._done:
            function = _FUNCTIONS.get(type(expression).__name__)
            if getattr(expression, "is_Number", False) and math.isfinite(expression):
                self._done[expression] = int(expression) if expression.is_Integer else float(expression)
            else:
                self._done[expression] = function and Formula.of(
                    function, *map(self.translate, expression.args)
                )
        return self._done[expression]
