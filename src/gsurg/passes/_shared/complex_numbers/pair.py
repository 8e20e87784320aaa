"""Complex arithmetic on real tensors."""

import math
from typing import Any, NamedTuple

import torch


class Unsupported(Exception):
    """This use of an operator cannot be written with real tensors. The message says why."""


class Pair(NamedTuple):
    """A complex value. A part may be a plain number, so that the zeros and ones of `1j * x` never reach the graph."""

    re: Any
    im: Any

    @classmethod
    def of(cls, value: Any) -> "Pair":
        if isinstance(value, cls):
            return value
        return cls(value.real, value.imag) if isinstance(value, complex) else cls(value, 0.0)

    @property
    def tensor(self) -> torch.Tensor:
        """A part that is a tensor, for its shape and type."""
        return self.re if isinstance(self.re, torch.Tensor) else self.im

    def dense(self) -> "Pair":
        """Return the pair with both parts as tensors."""
        return Pair(*(x if isinstance(x, torch.Tensor) else torch.full_like(self.tensor, x) for x in self))

    def map(self, function: Any) -> "Pair":
        """Apply to each part a function that maps zeros to zeros."""
        return Pair(*(0.0 if is_zero(x) else function(y) for x, y in zip(self, self.dense(), strict=True)))


def is_zero(part: Any) -> bool:
    return isinstance(part, int | float) and part == 0


def plus(a: Any, b: Any) -> Any:
    return b if is_zero(a) else a if is_zero(b) else a + b


def minus(a: Any, b: Any) -> Any:
    return a if is_zero(b) else -b if is_zero(a) else a - b


def times(a: Any, b: Any) -> Any:
    if is_zero(a) or is_zero(b):
        return 0.0
    for number, other in ((a, b), (b, a)):
        if isinstance(number, int | float):
            return other if number == 1 else -other if number == -1 else other * number
    return a * b


def add(a: Pair, b: Pair) -> Pair:
    return Pair(plus(a.re, b.re), plus(a.im, b.im))


def subtract(a: Pair, b: Pair) -> Pair:
    return Pair(minus(a.re, b.re), minus(a.im, b.im))


def multiply(a: Pair, b: Pair) -> Pair:
    if all(map(is_zero, a)) or all(map(is_zero, b)):
        return Pair((b if all(map(is_zero, a)) else a).tensor * 0, 0.0)
    return Pair(minus(times(a.re, b.re), times(a.im, b.im)), plus(times(a.re, b.im), times(a.im, b.re)))


def divide(a: Pair, b: Pair) -> Pair:
    if is_zero(b.im):
        return Pair(*(0.0 if is_zero(x) else x / b.re for x in a))
    if not isinstance(b.tensor, torch.Tensor):
        return multiply(a, Pair.of(1 / complex(*b)))
    # Scaled first, since the square of a large or tiny divisor leaves float32's range.
    b = b.dense()
    scale = torch.maximum(b.re.abs(), b.im.abs())
    unit = Pair(b.re / scale, b.im / scale)
    return divide(multiply(a, conjugate(unit)), Pair.of(squared_magnitude(unit) * scale))


def conjugate(z: Pair) -> Pair:
    return Pair(z.re, minus(0.0, z.im))


def squared_magnitude(z: Pair) -> Any:
    return plus(times(z.re, z.re), times(z.im, z.im))


def magnitude(z: Pair) -> torch.Tensor:
    return z.tensor.abs() if any(map(is_zero, z)) else squared_magnitude(z).sqrt()


def angle(z: Pair) -> torch.Tensor:
    """Compute the phase with `atan`. Exporters' `atan2` gives -pi on the negative real axis, where torch gives +pi."""
    re, im = z.dense()
    slope = torch.atan(im / torch.where((re == 0) & (im == 0), torch.ones_like(re), re))
    turned = torch.where(re < 0, torch.where(im < 0, slope - math.pi, slope + math.pi), slope)
    return torch.where(re == 0, torch.sign(im) * (math.pi / 2), turned)


def polar(radius: Any, phase: Any) -> Pair:
    if not isinstance(phase, torch.Tensor):
        return Pair(times(radius, math.cos(phase)), times(radius, math.sin(phase)))
    return Pair(times(radius, phase.cos()), times(radius, phase.sin()))


def exp(z: Pair) -> Pair:
    return polar(z.re.exp() if isinstance(z.re, torch.Tensor) else math.exp(z.re), z.im)


def log(z: Pair) -> Pair:
    return Pair(magnitude(z).log(), angle(z))


def log1p(z: Pair) -> Pair:
    """Keep the digits of a small `z`. That takes `atanh`, since exporters write a real `log1p` as `log(1 + x)`."""
    re, im = z.dense()
    plain = log(Pair(re + 1, im))
    excess = re * (re + 2) + im * im  # |1 + z|² - 1
    return Pair(torch.where(excess.abs() < 0.5, torch.atanh(excess / (excess + 2)), plain.re), plain.im)


def power(base: Pair, exponent: Pair) -> Pair:
    if not isinstance(base.tensor, torch.Tensor):
        if not (number := complex(*base)):
            raise Unsupported("its base is zero")
        return exp(multiply(exponent, Pair(math.log(abs(number)), math.atan2(number.imag, number.real))))
    if all(isinstance(part, int | float) for part in exponent) and complex(*exponent) in (1, 2, 3, 4):
        result = base
        for _ in range(int(exponent.re) - 1):
            result = multiply(result, base)
        return result
    if is_zero(exponent.im):
        return polar(magnitude(base) ** exponent.re, times(angle(base), exponent.re))
    return exp(multiply(exponent, log(base)))


def cosh(z: Pair) -> Pair:
    re, im = z.dense()
    return Pair(re.cosh() * im.cos(), re.sinh() * im.sin())


def sinh(z: Pair) -> Pair:
    """Compute it part by part, since `exp(z) - exp(-z)` cancels for a small `z`."""
    re, im = z.dense()
    return Pair(re.sinh() * im.cos(), re.cosh() * im.sin())


def tanh(z: Pair) -> Pair:
    """Compute `sinh / cosh` with both divided by the real part's `cosh`, so that a large `z` gives 1."""
    re, im = z.dense()
    slope, decay = re.tanh(), 1 / re.cosh()
    cosine, sine = im.cos() * decay, im.sin() * decay
    return divide(Pair(slope, sine * cosine), Pair.of(slope * slope + cosine * cosine))


def rotate(z: Pair, quarters: int) -> Pair:
    """Multiply by `i ** quarters`."""
    return multiply(z, (Pair(1.0, 0.0), Pair(0.0, 1.0), Pair(-1.0, 0.0), Pair(0.0, -1.0))[quarters % 4])


def sign(z: Pair) -> Pair:
    size = magnitude(z)
    return divide(z, Pair.of(torch.where(size == 0, torch.ones_like(size), size)))
