"""The length of a value's time axis, as a formula of the lengths of the streamed inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gsurg.host.formula import FUNCTIONS, Array, evaluate

_DENSE = 1 << 14
"""Every length up to this one is tried, which covers several periods of any usual stride."""
_GRID = np.concatenate([np.arange(_DENSE), *(np.arange(3) + 3**power for power in range(9, 19))]).astype(
    float
)
_MOST_TERMS = 200
"""A formula that does not simplify can double with each layer, and every step evaluates it on the whole grid."""


class Intractable(Exception):
    """A formula has grown too large to follow."""


@dataclass(frozen=True)
class Length:
    """Arithmetic on it gives a plain number where the result is the same at every length.

    Exporters spell lengths with floats, casts and clamps. A formula of one input is therefore evaluated at many
    lengths, and replaced by `a * ((T + b) // c) + d` where that agrees at all of them.
    """

    formula: Any
    """In the notation of `host.formula`, with a variable for each streamed input."""
    shortest: dict[str, int] = field(compare=False)
    """For each variable, the least value at which the model is known to run. All lengths of a model share it."""

    def __add__(self, other: Size) -> Any:
        if isinstance(other, Length):
            return apply("add", self, other)
        match self.formula:
            case ["add", rest, int(offset) | float(offset)]:
                return Length(_plus(rest, offset + other), self.shortest)
        return Length(_plus(self.formula, other), self.shortest)

    def __sub__(self, other: Size) -> Any:
        return apply("sub", self, other) if isinstance(other, Length) else self + -other

    def __mul__(self, other: Size) -> Any:
        return self if other == 1 else apply("mul", self, other)

    def __floordiv__(self, divisor: int) -> Any:
        return self if divisor == 1 else apply("floor", Length(["div", self.formula, divisor], self.shortest))

    __radd__ = __add__

    @property
    def variables(self) -> set[str]:
        return {term for term in _leaves(self.formula) if isinstance(term, str)}

    @property
    def is_whole(self) -> bool:
        """Tell whether a graph can compute it in integers."""
        return _is_whole(self.formula)

    def at(self, lengths: Mapping[str, Any]) -> Array:
        return evaluate(self.formula, {name: np.asarray(lengths[name], float) for name in self.variables})


Size = Length | int | float


def apply(function: str, *operands: Size) -> Any:
    """Apply a function of `host.formula`."""
    like = next((each for each in operands if isinstance(each, Length)), None)
    if like is None:
        return _plain(FUNCTIONS[function](*operands))
    terms = [each.formula if isinstance(each, Length) else _plain(each) for each in operands]
    result = Length([function, *terms], like.shortest)
    if sum(1 for _ in _leaves(result.formula)) > _MOST_TERMS:
        raise Intractable
    return _simplified(result)


def largest(size: Size) -> float:
    """Return the most that a size can be, or infinity if it grows with the clip."""
    if not isinstance(size, Length):
        return size
    values = _on_grid(size)[1]
    bounded = len(size.variables) == 1 and values.max() == values[: len(values) // 2].max()
    return float(values.max()) if bounded else np.inf


def require(condition: Size) -> None:
    """Record that the model runs only from the length on at which this always holds."""
    if isinstance(condition, Length) and len(condition.variables) == 1:
        lengths, holds = _on_grid(condition)
        if (failing := lengths[holds == 0]).size and failing[-1] < _DENSE - 1 and holds[-1]:
            condition.shortest[min(condition.variables)] = int(failing[-1]) + 1


def _on_grid(length: Length) -> tuple[Array, Array]:
    lengths = _GRID[max(length.shortest[name] for name in length.variables) :]
    return lengths, length.at(dict.fromkeys(length.variables, lengths))


def _simplified(length: Length) -> Size:
    if len(length.variables) > 1:
        return length
    [name], (lengths, values) = length.variables, _on_grid(length)
    if (values == values[0]).all():
        return _plain(values[0])
    jumps = np.flatnonzero(np.diff(values))[:2] + 1
    if len(jumps) < 2 or (values % 1).any():
        return length
    period, gain = int(lengths[jumps[1]] - lengths[jumps[0]]), int(values[jumps[0]] - values[jumps[0] - 1])
    shift = int(-lengths[jumps[0]] % period)
    offsets = values - gain * ((lengths + shift) // period)
    if (offsets != offsets[0]).any():
        return length
    count = name if period == 1 else ["floor", ["div", _plus(name, shift), period]]
    return Length(_plus(count if gain == 1 else ["mul", count, gain], offsets[0]), length.shortest)


def _plus(formula: Any, offset: float) -> Any:
    return ["add", formula, _plain(offset)] if offset else formula


def _plain(number: Any) -> int | float:
    return int(number) if float(number).is_integer() else float(number)


def _leaves(formula: Any) -> Iterator[Any]:
    if isinstance(formula, list):
        for operand in formula[1:]:
            yield from _leaves(operand)
    else:
        yield formula


def _is_whole(formula: Any) -> bool:
    match formula:
        case ["add" | "sub" | "mul" | "min" | "max", a, b] | ["floor" | "trunc" | "ceil", ["div", a, b]]:
            return _is_whole(a) and _is_whole(b)
    return isinstance(formula, str | int)
