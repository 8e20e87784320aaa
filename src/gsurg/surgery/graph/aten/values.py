"""Puts torch's symbolic sizes, and the guards that it recorded on them, into the form that all levels share."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import Interface, bounds, port
from gsurg.surgery.graph.aten.rebuild import fake_mode
from gsurg.surgery.graph.values import CONTENT_ELEMENTS, Evaluator, Formula, Guard, ValueInfo, Values

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MOST_TRIED = 1 << 21
"""Combinations of sizes that `largest` evaluates at once, which takes 16 MB for each term of a formula."""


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
    formulas, weights, values = Formulas(program, interface), nodes.weights(program), Values()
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
    conditions = (each.expr for each in (*shape_env.guards, *asserts))
    return list(as_guards(conditions, program, interface).values())


def as_guards(conditions: Iterable[Any], program: ExportedProgram, interface: Interface) -> dict[Any, Guard]:
    """Translate those of torch's conditions that are about the input sizes alone."""
    formulas, symbols = Formulas(program, interface), interface.symbols(program)
    found = {each: formulas.translate(each) for each in conditions}
    return {
        each: Guard(str(each.xreplace(symbols)), holds)
        for each, holds in found.items()
        if isinstance(holds, Formula)
    }


def largest(size: Any) -> int | None:
    """Find the most that a size can be within its symbols' ranges, by trying all. Return None if those are too many."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    symbols = list(size.node.expr.free_symbols)
    ranges = [bounds(size.node.shape_env.var_to_range.get(symbol)) for symbol in symbols]
    closed = [range(low, high + 1) for low, high in ranges if high is not None]
    if len(closed) < len(symbols) or math.prod(map(len, closed)) > _MOST_TRIED:
        return None
    known = {symbol: Formula.axis("", place) for place, symbol in enumerate(symbols)}
    formula = _translate(size.node.expr, known)
    grid = np.ix_(*(np.arange(each.start, each.stop) for each in closed))
    return None if formula is None else int(np.max(Evaluator({"": grid})(formula)))


class Formulas:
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
        return _translate(expression, self._done)


def _translate(expression: Any, done: dict[Any, Any]) -> Any:
    if expression not in done:
        function = _FUNCTIONS.get(type(expression).__name__)
        if getattr(expression, "is_Number", False) and math.isfinite(expression):
            done[expression] = int(expression) if expression.is_Integer else float(expression)
        else:
            done[expression] = function and Formula.of(
                function, *(_translate(each, done) for each in expression.args)
            )
    return done[expression]
