"""Places each operator in half precision or in float32, so that few casts are needed."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from gsurg.passes._shared.floats.flow import Op, Value, flood, values_of
from gsurg.passes.fp16.ranges import fits


@dataclass(frozen=True)
class HalfPlan:
    half: Set[Op]
    halved_weights: Set[Value]
    """Weights that are stored only in half, and cast for any float32 reader."""
    spared: Set[Op] = frozenset()
    """The operators that stay float32 for the budget."""
    delicate: Set[str] = frozenset()
    """The values that must not be halved even as inputs or outputs."""


def large_weights(ops: Sequence[Op], exact: Iterable[Op]) -> list[Value]:
    """List the large constants that fit half precision, but for those that an `exact` operator reads."""
    needed = {constant for op in exact for constant in op.constants()}
    return [value for value in values_of(ops) if value.is_large and value not in needed and fits(value)]


def place(ops: Sequence[Op], allowed: Set[Op], weights: Set[Value]) -> HalfPlan:
    """Put every allowed product in half, and each connected group of other operators where casts are fewer."""
    half = {op for op in allowed if op.is_product}
    undecided = set(allowed) - half

    def neighbours(op: Op) -> list[Op]:
        return [other for value in _variables([op]) for other in _sides(value) if other is not None]

    for op in ops:
        if op in undecided:
            patch = flood([op], neighbours, undecided.__contains__)
            undecided -= patch
            values = values_of(patch)
            wide_casts = _casts(values, half, weights)
            half |= patch
            if not wide_casts or _casts(values, half, weights) > wide_casts:
                half -= patch
    return HalfPlan(half, weights)


def _variables(ops: Iterable[Op]) -> list[Value]:
    return [value for value in values_of(ops) if value.load is None]


def _sides(value: Value) -> list[Op | None]:
    """List the value's producer and readers. None stands for the model's caller."""
    sides = [value.producer, *value.readers]
    return [*sides, None] if value.is_output else sides


def _casts(values: Iterable[Value], half: Set[Op], weights: Set[Value]) -> int:
    return sum(
        len({side in half for side in _sides(value)}) > 1
        if value.load is None
        else value in weights and not all(reader in half for reader in value.readers)
        for value in values
    )
