"""Symbolic sizes: integer polynomials over unknowns.

Two sizes that compare equal are equal for every input. Whatever is no polynomial, such as a clamped slice or
a broadcast, becomes an unknown of its own, which is the same unknown whenever its operands are the same.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Iterable, Mapping

_MOST_TERMS = 24


class Unknown:
    """There is one object for each key, so unknowns compare by identity however deeply they nest."""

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
    """It is zero or more, unless `signed`."""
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
    """Whether this can be proved."""
    terms = _terms(size)
    grows = all(
        c > 0 and not any(each.signed for each in monomial) for monomial, c in terms.items() if monomial
    )
    return grows and terms.get((), 0) >= bound


def divide_exactly(size: Size, divisor: Size) -> Size | None:
    """The quotient, if the divisor is one term that divides each of the size's."""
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
    """For a positive divisor. Whole multiples come out, so `(2*n + 5) // 2` is `n + 2`."""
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
    """Either of two different unknowns may be 1, so the result is neither of them."""
    if first == second or second == 1:
        return first
    if first == 1 or isinstance(second, int):
        return second
    if isinstance(first, int):
        return first
    members = frozenset((*_broadcast_members(first), *_broadcast_members(second)))
    return unknown("broadcast", members) if len(members) <= _MOST_TERMS else unknown("pair", first, second)


def _broadcast_members(size: Symbolic) -> Iterable[Hashable]:
    found = lone_unknown(size)
    members = found.key[1] if found and found.key[0] == "broadcast" else None
    return members if isinstance(members, frozenset) else [size]


def vanishes_with(size: Size, cause: Size) -> bool:
    """Whether `size` is zero whenever `cause` is."""
    if size == cause or at_least(cause, 1):
        return True
    causes = list(_terms(cause))
    return len(causes) == 1 and bool(causes[0]) and all(set(causes[0]) <= set(each) for each in _terms(size))


def offset_of(size: Size) -> int:
    """Its constant term."""
    return _terms(size).get((), 0)


def as_linear(size: Size, base: Size) -> tuple[int, int] | None:
    """`a` and `b` such that `size` is `a * base + b`."""
    for monomial, coefficient in _terms(base - offset_of(base)).items():
        factor = _terms(size).get(monomial, 0) // coefficient
        rest = size - base * factor
        return (factor, rest) if factor and isinstance(rest, int) else None
    return None


def solve(zero: Size, wanted: Unknown) -> Size | None:
    """What `wanted` must be for `zero` to vanish, if that is a polynomial in the others."""
    coefficient = _terms(zero).get((wanted,))
    rest = zero - Symbolic({(wanted,): coefficient}) if coefficient else zero
    if not coefficient or any(wanted in monomial for monomial in _terms(rest)):
        return None
    return divide_exactly(-rest, coefficient)


def substitute(size: Size, values: Mapping[Unknown, Size], depth: int = 0) -> Size:
    """Also takes each broadcast to be of equal sizes, so it suits guesses only."""

    def value(each: Unknown) -> Size:
        match each.key:
            case ("broadcast", frozenset() as members) if depth < 4:
                return substitute(min(members, key=lambda member: spell(member) or "~"), values, depth + 1)
            case ("floor", Symbolic() as inner, int(divisor)) if depth < 4:
                return floor_divide(substitute(inner, values, depth + 1), divisor)
        return values.get(each, Symbolic({(each,): 1}))

    return sum(product(map(value, monomial)) * coefficient for monomial, coefficient in _terms(size).items())


def lone_unknown(size: Size) -> Unknown | None:
    match list(_terms(size).items()):
        case [((found,), 1)]:
            return found
    return None


def spell(size: Size, depth: int = 0) -> str | None:
    """As arithmetic on the names of the inputs' dimensions, if it is that."""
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
        case ("floor", Symbolic() as size, int(divisor)) if depth < 2 and (inner := spell(size, depth + 1)):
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
