"""Symbolic sizes: integer polynomials over unknowns.

Two sizes that compare equal are equal for every input. Whatever is no polynomial, such as a clamped slice or
a broadcast, becomes an unknown of its own, which is the same unknown whenever its operands are the same.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Iterable, Mapping

_MOST_TERMS = 24
"""A longer polynomial becomes one unknown, since products of sums would otherwise grow exponentially."""
_DEEPEST_SUBSTITUTED, _DEEPEST_SPELLED = 4, 2
"""Levels of unknowns inside unknowns. They bound the time for a guess, and the length of a dimension's name."""


class Unknown:
    """A size that has no formula. Equal keys give the same object, so nested unknowns compare by identity."""

    __slots__ = ("__weakref__", "key", "serial", "signed")
    _serials = itertools.count()

    def __init__(self, key: tuple[Hashable, ...], signed: bool) -> None:
        self.key, self.signed, self.serial = key, signed, next(self._serials)


Monomial = tuple[Unknown, ...]
_unknowns: weakref.WeakValueDictionary[Hashable, Unknown] = weakref.WeakValueDictionary()


class Symbolic:
    """A polynomial that is not a constant. Arithmetic that cancels every unknown gives a plain int."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        return _collect((*self.terms.items(), *_terms(other).items()))

    def __mul__(self, other: Size) -> Size:
        if len(self.terms) * len(_terms(other)) > _MOST_TERMS:
            return unknown("product", self, other, signed=True)
        return _collect(
            (tuple(sorted(left + right, key=lambda each: each.serial)), a * b)
            for left, a in self.terms.items()
            for right, b in _terms(other).items()
        )

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Size = int | Symbolic


def unknown(*key: Hashable, signed: bool = False) -> Symbolic:
    """Return the unknown with this key. It is at least 0, unless `signed`."""
    found = _unknowns.get(key)
    if found is None:
        found = _unknowns[key] = Unknown(key, signed)
    return Symbolic({(found,): 1})


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def at_least(size: Size, bound: int) -> bool:
    """Tell whether the size can be proved to be at least `bound`."""
    terms = _terms(size)
    grows = all(c > 0 and not any(each.signed for each in term) for term, c in terms.items() if term)
    return grows and terms.get((), 0) >= bound


def divide_exactly(size: Size, divisor: Size) -> Size | None:
    """Return the quotient, if the divisor is one term that divides each term of the size."""
    if size == divisor != 0:
        return 1
    if len(_terms(divisor)) != 1:
        return None
    [(factors, scale)] = _terms(divisor).items()
    quotient = []
    for monomial, coefficient in _terms(size).items():
        rest = list(monomial)
        for factor in factors:
            if factor not in rest:
                return None
            rest.remove(factor)
        if coefficient % scale:
            return None
        quotient.append((tuple(rest), coefficient // scale))
    return _collect(quotient)


def floor_divide(size: Size, divisor: int) -> Size:
    """Divide by a positive number, rounding down. Whole multiples come out: `(2*n + 5) // 2` is `n + 2`."""
    whole = _collect((monomial, c // divisor) for monomial, c in _terms(size).items())
    rest = size - whole * divisor
    if isinstance(rest, int):
        return whole
    inner = lone_unknown(rest - offset_of(rest))
    match inner and inner.key:
        case ("floor", Symbolic() as dividend, int(first)):  # (n // 5) // 2 is n // 10
            return whole + floor_divide(dividend + offset_of(rest) * first, first * divisor)
    return whole + unknown("floor", rest, divisor, signed=not at_least(rest, 0))


def broadcast(first: Size, second: Size) -> Size:
    """Broadcast two sizes. Either of two different unknowns may be 1, so the result is a new unknown."""
    if first == second or second == 1:
        return first
    if first == 1 or isinstance(second, int):
        return second
    if isinstance(first, int):
        return first
    members = broadcast_members(first) | broadcast_members(second)
    return unknown("broadcast", members) if len(members) <= _MOST_TERMS else unknown("pair", first, second)


def broadcast_members(size: Size) -> frozenset[Hashable]:
    """Return the sizes of which this one is the broadcast, or else just the size."""
    found = lone_unknown(size)
    members = found.key[1] if found and found.key[0] == "broadcast" else None
    return members if isinstance(members, frozenset) else frozenset([size])


def vanishes_with(size: Size, cause: Size) -> bool:
    """Tell whether `size` is zero whenever `cause` is."""
    if size == cause or at_least(cause, 1):
        return True
    causes = list(_terms(cause))
    return len(causes) == 1 and bool(causes[0]) and all(set(causes[0]) <= set(each) for each in _terms(size))


def offset_of(size: Size) -> int:
    """Return the size's constant term."""
    return _terms(size).get((), 0)


def as_linear(size: Size, base: Size) -> tuple[int, int] | None:
    """Return `a` and `b` such that `size` is `a * base + b`, if there are such integers."""
    for monomial, coefficient in _terms(base - offset_of(base)).items():
        factor = _terms(size).get(monomial, 0) // coefficient
        rest = size - base * factor
        return (factor, rest) if factor and isinstance(rest, int) else None
    return None


def solve(zero: Size, wanted: Unknown) -> Size | None:
    """Solve `zero == 0` for `wanted`, if that gives a polynomial in the other unknowns."""
    coefficient = _terms(zero).get((wanted,))
    rest = zero - Symbolic({(wanted,): coefficient}) if coefficient else zero
    if not coefficient or any(wanted in monomial for monomial in _terms(rest)):
        return None
    return divide_exactly(-rest, coefficient)


def substitute(size: Size, values: Mapping[Unknown, Size], depth: int = 0) -> Size:
    """Replace unknowns by sizes. It also takes each broadcast to be of equal sizes, so it suits only guesses."""

    def value(each: Unknown) -> Size:
        match each.key:
            case ("broadcast", frozenset() as members) if depth < _DEEPEST_SUBSTITUTED:
                return substitute(min(members, key=lambda member: spell(member) or "~"), values, depth + 1)
            case ("floor", Symbolic() as inner, int(divisor)) if depth < _DEEPEST_SUBSTITUTED:
                return floor_divide(substitute(inner, values, depth + 1), divisor)
        return values.get(each, Symbolic({(each,): 1}))

    return sum(product(map(value, monomial)) * coefficient for monomial, coefficient in _terms(size).items())


def lone_unknown(size: Size) -> Unknown | None:
    match list(_terms(size).items()):
        case [((found,), 1)]:
            return found
    return None


def spell(size: Size, depth: int = 0) -> str | None:
    """Write the size as arithmetic on the names of the inputs' dimensions, if it is that."""
    spelled = []
    for monomial, coefficient in sorted(_terms(size).items(), key=lambda term: not term[0]):
        factors = [_spell_unknown(each, depth) for each in monomial]
        if None in factors:
            return None
        scale = [str(abs(coefficient))] if abs(coefficient) != 1 or not factors else []
        spelled.append(("- " if coefficient < 0 else "+ ") + "*".join([*scale, *map(str, factors)]))
    return " ".join(spelled).removeprefix("+ ") or "0"


def _spell_unknown(each: Unknown, depth: int) -> str | None:
    match each.key:
        case ("named", str(name)):
            return name if name.isidentifier() else f"({name})"
        case ("floor", Symbolic() as size, int(divisor)) if depth < _DEEPEST_SPELLED and (
            inner := spell(size, depth + 1)
        ):
            return f"(({inner})//{divisor})"
    return None


def _terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Symbolic) else {(): size} if size else {}


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
    if len(total) > _MOST_TERMS:
        return unknown("sum", Symbolic(total), signed=True)
    return Symbolic(total) if any(total) else total.get((), 0)
