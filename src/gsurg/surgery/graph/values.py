"""What is known about each value of a graph without running it, in the same form at every level."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Evaluating a formula recurses once for each level, and Python allows 1,000 frames.
_DEEPEST_FORMULA = 150
CONTENT_ELEMENTS = 8
"""Bounds, strides and thresholds are lists of at most this length. Anything longer is a weight."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A size that follows from the shapes of the model's inputs.

    Within one graph, equal formulas are the same object.
    """

    function: Callable[..., Any]
    """Takes the operands' values, or the inputs' shapes if there are no operands."""
    operands: tuple[Size, ...] = ()
    depth: int = 0

    @classmethod
    def axis(cls, input_name: str, axis: int) -> Formula:
        return cls(lambda shapes: shapes[input_name][axis])

    @classmethod
    def of(cls, function: Callable[..., Any], *operands: Size | None) -> Formula | None:
        """Apply a NumPy function to sizes. Return None if one of them is unknown."""
        known = tuple(each for each in operands if each is not None)
        depth = 1 + max((each.depth for each in known if isinstance(each, Formula)), default=0)
        return (
            cls(function, known, depth) if len(known) == len(operands) and depth <= _DEEPEST_FORMULA else None
        )


Size = int | Formula


class Evaluator:
    """Computes formulas for given input shapes. A size in those may be an array, to try many at once."""

    def __init__(self, shapes: Mapping[str, Sequence[Any]]) -> None:
        self._shapes = shapes
        self._known: dict[Formula, Any] = {}

    def fresh(self) -> Evaluator:
        """Return one for the same shapes that remembers nothing yet."""
        return Evaluator(self._shapes)

    def __call__(self, size: Size) -> Any:
        if not isinstance(size, Formula):
            return size
        if size not in self._known:
            arguments = [*map(self, size.operands)] or [self._shapes]
            with np.errstate(all="ignore"):
                self._known[size] = size.function(*arguments)
        return self._known[size]


@dataclass(frozen=True, slots=True)
class ValueInfo:
    type: str = ""
    """A NumPy type name. Empty if it is unknown, or the value is no tensor."""
    shape: tuple[Size | None, ...] | None = None
    content: tuple[float | Formula, ...] = ()
    """The elements of a short constant or of a list of sizes, as far as they are known."""

    @property
    def is_float(self) -> bool:
        return "float" in self.type

    @property
    def count(self) -> int | None:
        """The number of elements, if it is the same on every input."""
        fixed = [size for size in self.shape or () if isinstance(size, int)]
        return math.prod(fixed) if self.shape is not None and len(fixed) == len(self.shape) else None


class Values(dict[str, ValueInfo]):
    """By name. A name that is missing gives a `ValueInfo` that knows nothing."""

    def __missing__(self, name: str) -> ValueInfo:
        return ValueInfo()


@dataclass(frozen=True)
class Assumption:
    """Something about values that tracing took for granted, and that the graph does not check."""

    source: str
    """The file and line, as in `model.py:12`."""
    code: str
    what: str

    def __str__(self) -> str:
        return f"assumed at {self.source} that {self.what}: {self.code}"


@dataclass(frozen=True)
class Guard:
    """A condition on the input shapes that tracing assumed, since the code branched on it."""

    text: str
    holds: Formula
