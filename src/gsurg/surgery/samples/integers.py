"""Reads from a change the values of an integer input at which a graph does something else."""

from collections.abc import Iterator, Sequence

import numpy as np

from gsurg.surgery.graph import flow
from gsurg.surgery.graph.lineage import Row, flatten
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.boundaries import LONGEST, Changed, numbers_in

_REMAINDERS = frozenset({"mod", "remainder", "fmod"})
_MOST_CODEBOOKS = 8
_ROWS_TRIED = 3


def telling_integers(changed: Changed, name: str) -> list[int]:
    """List the values of the input `name` that are worth a sample, those that the change concerns first."""
    found = _rows_that_differ(changed, name)
    for program, rows in (*changed, *((program, program.rows()) for program, _ in changed[:1])):
        found += _special_values(program, list(flatten(rows)), name)
    return list(dict.fromkeys(found))


def _special_values(program: Program, rows: Sequence[Row], name: str) -> Iterator[int]:
    values, same = program.values(), _copies(program, name)
    arithmetic = (row for row in flatten(program.rows()) if flow.kind(row) not in flow.LOOKUPS | flow.LAYERS)
    derived = flow.descendants(arithmetic, [name])
    whole = same | {each for each in derived if not values[each].is_float}
    for row in rows:
        kind = flow.kind(row)
        if kind in flow.COMPARISONS | flow.CLIPS | _REMAINDERS and not whole.isdisjoint(row.inputs):
            numbers = (int(each) for each in numbers_in(row, values) if abs(each) < LONGEST)
            yield from (number + step for number in numbers for step in (0, 1, -1))
        if kind in _REMAINDERS and not derived.isdisjoint(row.inputs):
            yield -1  # the two kinds of remainder differ on negative numbers
        if kind in flow.LOOKUPS and not (derived - same).isdisjoint(row.inputs[1:]):
            # After arithmetic the index's range is unknown. Stacked codebooks take equal shares of a table.
            for size in (values[row.inputs[0]].shape or ())[:1]:
                if isinstance(size, int):
                    yield from (size // n - 1 for n in range(1, _MOST_CODEBOOKS + 1) if size % n == 0)


def _rows_that_differ(changed: Changed, name: str) -> list[int]:
    """Find the rows that differ most, if the change replaced a table that this input indexes."""
    lookups = [(program, _lookup(program, rows, name)) for program, rows in changed]
    tables = [(program, row.inputs[0], row.constants[row.inputs[0]]) for program, row in lookups if row]
    if len({content for _, _, content in tables}) != 2:
        return []
    first, second = (
        next((array for stored, array in program.stored_values() if stored == table), np.zeros(()))
        for program, table, _ in tables
    )
    if first.shape != second.shape or not first.ndim or first.dtype != second.dtype:
        return []
    errors = [np.abs(a.astype(np.float64) - b).max(initial=0) for a, b in zip(first, second, strict=True)]
    return [int(row) for row in np.argsort(errors)[::-1][:_ROWS_TRIED] if errors[row]]


def _lookup(program: Program, rows: Sequence[Row], name: str) -> Row | None:
    same = _copies(program, name)
    lookups = (row for row in rows if flow.kind(row) in flow.LOOKUPS and not same.isdisjoint(row.inputs[1:]))
    return next((row for row in lookups if row.inputs[0] in row.constants), None)


def _copies(program: Program, name: str) -> set[str]:
    """Find the values that hold the input's own numbers."""
    moves = (row for row in flatten(program.rows()) if flow.kind(row) in flow.MOVES | flow.CASTS | {"item"})
    return flow.descendants(moves, [name])
