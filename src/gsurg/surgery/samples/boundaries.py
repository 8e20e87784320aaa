"""Reads from changed nodes the sizes and values at which their behaviour changes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from gsurg.surgery.graph import flow
from gsurg.surgery.graph.lineage import Row, flatten
from gsurg.surgery.graph.values import Formula, Values
from gsurg.surgery.programs.program import Program

LONGEST = 1 << 20
"""The largest size that is searched: a minute of audio at 16 kHz. A larger bound means "to the end"."""
_NO_SIZES = frozenset(
    {"axis", "axes", "dim", "dims", "dim0", "dim1", "perm", "to", "group", "groups", "dim_order"}
)
_ON_SIZES = flow.COMPARISONS | flow.CLIPS | {"mod", "remainder", "sym_min", "sym_max"}
_BOUNDS = (_ON_SIZES - {"mod", "remainder"}) | flow.LOOKUPS | {"split", "topk", "trilu", "triu", "tril"}
_NO_BOUNDARY = (flow.MOVES - _BOUNDS) | {"add", "sub", "mul", "range", "arange", "constantofshape"}
"""These treat every size alike."""
_LARGEST_STEP = 8
"""A number up to this in a slice may be its step, and the smallest samples reach it as a bound anyway."""
_LARGEST_DENOMINATOR = 2000
"""A ratio of two usual sample rates has none larger."""
_THRESHOLDS = 1e-12, 1e6
"""Outside these magnitudes, a constant stands for zero or for infinity."""


@dataclass(frozen=True)
class Boundary:
    """A number that a node holds against a size."""

    size: Formula | None
    """None if the size depends on data."""
    number: int
    row: Row
    is_bound: bool
    """Whether the size may pass it, as with a slice's end. Otherwise it is a stride, a window or a modulus."""
    is_new: bool
    """Whether the change brought or removed this number, which makes it the likeliest place for a fault."""


Changed = Sequence[tuple[Program, Sequence[Row]]]
"""Each side of a change: the program, and those of its rows that the other side lacks."""


def size_boundaries(changed: Changed) -> list[Boundary]:
    """List the boundaries in the changed nodes, and in each node that compares a size, since it may select them."""
    sides = [
        {abs(n) for row in flatten(rows) for n in _integers(row, program.values())}
        for program, rows in changed
    ]
    common = set.intersection(*sides) if len(sides) > 1 else set[int]().union(*sides)
    found = []
    for program, rows in changed:
        values = program.values()
        row_counts = {use.index_limit for use in program.input_uses().values()}
        tests = (row for row in flatten(program.rows()) if flow.kind(row) in _ON_SIZES)
        for row in dict.fromkeys([*flatten(rows), *(row for row in tests if _held_sizes(row, values))]):
            kind = flow.kind(row)
            numbers = {
                abs(n) for n in _integers(row, values) if 2 <= abs(n) < LONGEST and kind not in _NO_BOUNDARY
            }
            for size, number in itertools.product(
                _affected_sizes(row, values) if numbers else (), sorted(numbers)
            ):
                is_bound = kind in _BOUNDS and number > _LARGEST_STEP
                found.append(Boundary(size, number, row, is_bound, kind in _ON_SIZES or number not in common))
        for row in flatten(rows):
            found += [each for each in _table_ends(row, values) if each.number not in row_counts]
        found += _indirect_boundaries(program, rows, common)
    return found


def thresholds(changed: Changed) -> list[float]:
    """List the constants that values are compared with or clipped to, those of the changed nodes first."""
    tested = [(program, flatten(rows)) for program, rows in changed] + [
        (changed[0][0], flatten(changed[0][0].rows()))
    ]
    found = (
        number
        for program, rows in tested
        for row in rows
        if flow.kind(row) in flow.COMPARISONS | flow.CLIPS
        and any(program.values()[n].is_float for n in row.inputs)
        for number in numbers_in(row, program.values())
    )
    return [float(each) for each in dict.fromkeys(found) if _THRESHOLDS[0] < abs(each) < _THRESHOLDS[1]]


def numbers_in(row: Row, values: Values) -> Iterator[float]:
    def within(item: Any) -> Iterable[Any]:
        return item if isinstance(item, list) else [item]

    listed = (each for key, item in row.attributes.items() if key not in _NO_SIZES for each in within(item))
    for each in (*listed, *(each for name in row.inputs for each in values[name].content)):
        if isinstance(each, int | float) and not isinstance(each, bool) and math.isfinite(each):
            yield each


def _integers(row: Row, values: Values) -> Iterator[int]:
    """List the node's integers, and the window of a convolution that leaves it to the shape of its weight."""
    yield from (each for each in numbers_in(row, values) if isinstance(each, int))
    if "conv" in flow.kind(row) and len(row.inputs) > 1:
        yield from (size for size in (values[row.inputs[1]].shape or ())[2:] if isinstance(size, int))


def _held_sizes(row: Row, values: Values) -> list[Formula]:
    return [each for name in row.inputs for each in values[name].content if isinstance(each, Formula)]


def _affected_sizes(row: Row, values: Values) -> list[Formula | None]:
    """Find the dynamic sizes that the node does more with than pass them on."""
    kept = (values[row.outputs[0]].shape or ()) if row.outputs else ()
    sizes: list[Any] = [size for name in row.inputs for size in values[name].shape or ()]
    affected = [
        size for size in (*sizes, *_held_sizes(row, values)) if isinstance(size, Formula) and size not in kept
    ]
    is_cut_by_data = (
        flow.kind(row) in ("slice", "narrow") and None in sizes and kept[1:] != tuple(sizes[1 : len(kept)])
    )
    return list(dict.fromkeys([*affected, None] if is_cut_by_data else affected))


def _indirect_boundaries(program: Program, changed: Sequence[Row], common: set[int]) -> Iterator[Boundary]:
    """Find the numbers that act on a size through positions, as a sliding window does, or through floats."""
    rows, values = list(flatten(program.rows())), program.values()
    from_inputs = flow.descendants(rows, [port.name for port in program.signature().inputs])
    results = {name for row in flatten(changed) for name in row.outputs}
    followed: dict[str, list[Formula]] = {}
    for row in rows:
        kind = flow.kind(row)
        sizes = list(dict.fromkeys(size for name in row.inputs for size in followed.get(name, ())))
        for name in set(row.outputs) - from_inputs:
            known = (*values[name].content, *(values[name].shape or ()))
            followed[name] = [each for each in known if isinstance(each, Formula)] or sizes
        numbers = [abs(each) for each in numbers_in(row, values) if 0 < abs(each) < LONGEST] if sizes else []
        if kind in _ON_SIZES and not results.isdisjoint(row.outputs):
            steps = [int(each) for each in numbers]
        elif kind in ("div", "mul") and values[row.outputs[0]].count == 1:
            # A length that is scaled and then rounded is special where the quotient is whole.
            ratios = (Fraction(each if kind == "mul" else 1 / each) for each in numbers)
            steps = [each.limit_denominator(_LARGEST_DENOMINATOR).denominator for each in ratios]
        else:
            continue
        for size, number in itertools.product(sizes, (each for each in steps if each > 1)):
            is_bound = kind in _BOUNDS and number > _LARGEST_STEP
            yield Boundary(size, number, row, is_bound, number not in common)


def _table_ends(row: Row, values: Values) -> Iterator[Boundary]:
    """Find where a table that is read by position, as a positional encoding is, runs out."""
    if flow.kind(row) not in flow.LOOKUPS or not row.inputs or values[row.inputs[0]].count is None:
        return
    result = values[row.outputs[0]].shape or ()
    for rows in values[row.inputs[0]].shape or ():
        if isinstance(rows, int) and rows > 1 and rows not in result:
            yield from (
                Boundary(size, rows, row, True, True) for size in result[-2:] if isinstance(size, Formula)
            )
