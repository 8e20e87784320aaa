"""Turns floating-point arithmetic on sizes, such as `ceil(T / 8)`, into integer arithmetic where that is equal.

torch reasons poorly about symbolic floats and cannot save their rounding, and ONNX would compute them in float32.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch

_LARGEST_DENOMINATOR = 1 << 10
"""A float constant counts as exact if it is a whole multiple of one over this, as 0.75 is and 0.1 is not."""


class NoFormula(Exception):
    """The value has no exact form in integer arithmetic on sizes."""


@dataclass(frozen=True, eq=False)
class Ratio:
    """Each part is an int or a SymInt, and the denominator is positive."""

    numerator: Any
    denominator: Any = 1
    is_rounded: bool = False
    """Whether the float is only near the ratio. Scaling it can then cross an integer, as 9280 / 16000 * 50 does."""
    is_single: bool = False
    """Whether the model computes it in float32."""

    @classmethod
    def of(cls, value: Any) -> "Ratio":
        if isinstance(value, Ratio):
            return value
        if isinstance(value, int | torch.SymInt):
            return cls(value)
        if isinstance(value, float) and (value * _LARGEST_DENOMINATOR).is_integer():
            return cls(*value.as_integer_ratio())
        raise NoFormula

    def __neg__(self) -> "Ratio":
        return replace(self, numerator=-self.numerator)

    def __add__(self, other: "Ratio") -> "Ratio":
        if any(a.is_rounded and not b.is_whole for a, b in ((self, other), (other, self))):
            raise NoFormula
        numerator = self.numerator * other.denominator + other.numerator * self.denominator
        return self._with(other, numerator, self.denominator * other.denominator)

    def __sub__(self, other: "Ratio") -> "Ratio":
        return self + -other

    def __mul__(self, other: "Ratio") -> "Ratio":
        if any(a.is_rounded and not b.scales_exactly for a, b in ((self, other), (other, self))):
            raise NoFormula
        return self._with(other, self.numerator * other.numerator, self.denominator * other.denominator)

    def __truediv__(self, other: "Ratio") -> "Ratio":
        is_negative = isinstance(other.numerator, int) and other.numerator <= 0
        if is_negative or other.is_rounded or (self.is_rounded and not other.scales_exactly):
            raise NoFormula
        quotient = self._with(other, self.numerator * other.denominator, self.denominator * other.numerator)
        return replace(quotient, is_rounded=self.is_rounded or not other.scales_exactly)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.denominator, int) and self.denominator == 1

    @property
    def scales_exactly(self) -> bool:
        """Whether it is a power of two, by which a float is scaled without rounding."""
        parts = self.numerator, self.denominator
        return all(isinstance(part, int) and part.bit_count() == 1 for part in parts)

    def floor(self) -> Any:
        return self.numerator if self.is_whole else self.numerator // self.denominator

    def ceil(self) -> Any:
        return (
            self.numerator if self.is_whole else (self.numerator + self.denominator - 1) // self.denominator
        )

    def trunc(self) -> Any:
        return self.floor() if self.is_whole or self.numerator >= 0 else self.ceil()

    def round(self) -> Any:
        """Round ties to the even neighbour, as Python and torch do."""
        doubled, divisor = 2 * self.numerator + self.denominator, 2 * self.denominator
        nearest, is_tie = doubled // divisor, 1 - torch.sym_min(doubled % divisor, 1)
        return nearest - is_tie * (nearest % 2)

    def _with(self, other: "Ratio", numerator: Any, denominator: Any) -> "Ratio":
        return Ratio(
            numerator, denominator, self.is_rounded or other.is_rounded, self.is_single or other.is_single
        )
