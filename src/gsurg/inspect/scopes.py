"""Finds the modules of nodes that torch's legacy exporter left without a path, as it does in scripted functions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from gsurg.surgery.graph.lineage import Row


def with_inferred_scopes(rows: Sequence[Row]) -> list[Row]:
    """Put each such node into the module that holds both what it reads and what reads it."""
    before = _nearest((row, row.inputs, row.outputs) for row in rows)
    after = _nearest((row, row.outputs, row.inputs) for row in reversed(rows))
    return [
        replace(row, scope=".".join(shared_path(before[row] | after[row])))
        if before.get(row) and after.get(row)
        else row
        for row in rows
    ]


def shared_path(scopes: Iterable[str]) -> list[str]:
    """Return the innermost module that holds all of these, as a list of names."""
    levels = zip(*(scope.split(".") if scope else [] for scope in scopes), strict=False)
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]


def _nearest(steps: Iterable[tuple[Row, list[str], list[str]]]) -> dict[Row, set[str]]:
    """Walk from each row's sources to its targets, and give each row without a path the scopes that reach it."""
    reaching: dict[str, set[str]] = {}
    found = {}
    for row, sources, targets in steps:
        scopes = {row.scope} if "/" in row.name else set()  # the legacy exporter's names look like /enc/Conv
        if not (scopes or row.scope):
            scopes = found[row] = {scope for name in sources for scope in reaching.get(name, ())}
        for name in filter(None, targets):
            reaching.setdefault(name, set()).update(scopes)
    return found
