"""Derives what a pass changed from plain rows taken before and after it.

Tags on nodes do not survive rewriters, so nothing here relies on them. A value that both sides compute is an
anchor, and each group of removed and added nodes between anchors is one change.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True, eq=False)
class Row:
    """One node, at any level."""

    name: str
    op: str
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    types: list[str]
    constants: dict[str, str]
    """The inputs that are constant, each with a description that differs when its content does."""
    scope: str = ""
    source: str = ""
    body: list["Row"] = field(default_factory=list)
    """The nodes of its subgraphs, or of the function that it calls."""

    def key(self) -> Hashable:
        inputs = tuple(self.constants.get(name, name) for name in self.inputs)
        return self.op, repr(self.attributes), inputs, tuple(self.outputs), tuple(r.key() for r in self.body)

    def describe(self) -> str:
        where = ", ".join(part for part in (self.scope and f"module {self.scope}", self.source) if part)
        name = f" {self.name!r}" if self.name else ""
        return f"{self.op} node{name}" + (f" ({where})" if where else "")


def flatten(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield each row, followed by the rows of its subgraphs or function."""
    for row in rows:
        yield row
        yield from flatten(row.body)


@dataclass
class Change:
    removed: list[Row] = field(default_factory=list)
    added: list[Row] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    """The anchors that the added nodes read."""
    outputs: list[str] = field(default_factory=list)
    """The anchors that the added nodes compute."""
    rules: list[str] = field(default_factory=list)


def derive(before: Sequence[Row], after: Sequence[Row], rules: Mapping[str, list[str]]) -> list[Change]:
    """List the changes between two stages. `rules` names the rule behind a value, where the pass said so."""
    old_keys, new_keys = [row.key() for row in before], [row.key() for row in after]
    shared = set(old_keys) & set(new_keys)
    removed = [row for row, key in zip(before, old_keys, strict=True) if key not in shared]
    added = [row for row, key in zip(after, new_keys, strict=True) if key not in shared]
    anchors = _computed(before) & _computed(after)

    groups = _Groups()
    producers: dict[str, Row] = {}
    for row in (*removed, *added):
        for name in row.inputs:
            if name not in anchors and name in producers:
                groups.join(row, producers[name])
        for name in filter(None, row.outputs):
            groups.join(row, producers.setdefault(name, row))

    changes: dict[Row, Change] = {}
    for row in added:
        change = changes.setdefault(groups.root(row), Change())
        change.added.append(row)
        change.inputs += [name for name in row.inputs if name in anchors]
        change.outputs += [name for name in row.outputs if name in anchors]
    for row in removed:
        changes.setdefault(groups.root(row), Change()).removed.append(row)
    for change in changes.values():
        values = (name for row in (*change.removed, *change.added) for name in row.outputs)
        change.rules = list(dict.fromkeys(rule for name in values for rule in rules.get(name, ())))
        change.inputs = list(dict.fromkeys(change.inputs))
    return list(changes.values())


def _computed(rows: Sequence[Row]) -> set[str]:
    return {name for row in rows for name in row.outputs if name}


class _Groups:
    """Union-find over rows."""

    def __init__(self) -> None:
        self._parent: dict[Row, Row] = {}

    def root(self, row: Row) -> Row:
        while (parent := self._parent.get(row, row)) is not row:
            self._parent[row] = self._parent.get(parent, parent)
            row = parent
        return row

    def join(self, first: Row, second: Row) -> None:
        self._parent[self.root(first)] = self.root(second)
