"""Lists the changes between two stages, whose values need not have the same names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gsurg.inspect.snapshot import Snapshot, first_output
from gsurg.surgery.graph import lineage
from gsurg.surgery.graph.lineage import Row

Kind = Literal["same", "added", "removed", "changed"]


@dataclass(eq=False)
class Item:
    """A node that both sides have, or one change: a fusion or a split is one item."""

    old: list[Row]
    new: list[Row]
    kind: Kind
    causes: list[str] = field(default_factory=list)
    """The passes that made the change, each with its rule if it named one."""
    body: list["Item"] = field(default_factory=list)

    @property
    def row(self) -> Row:
        """The node that represents the item: its last."""
        return (self.new or self.old)[-1]

    @property
    def scope(self) -> str:
        """The module of the last node that has one. An added cast, for example, has none."""
        return next((row.scope for row in (*self.new[::-1], *self.old[::-1]) if row.scope), "")

    def summary(self) -> str:
        old, new = (_operators(rows) for rows in (self.old, self.new))
        return f"{old} → {new}" if self.kind == "changed" and old != new else new or old


def items_of(rows: Sequence[Row]) -> list[Item]:
    """Make the items of a stage that is shown alone."""
    return [Item([], [row], "same", body=items_of(row.body)) for row in rows]


def causes_between(stages: Sequence[Snapshot]) -> dict[str, list[str]]:
    """Map each value to the passes and rules that changed it in these stages of a run."""
    causes: dict[str, list[str]] = {}
    for stage in stages:
        for name, rules in stage.record.rules.items() if stage.record else ():
            named = [f"{stage.name}: {rule}" for rule in rules if rule != stage.name]
            causes.setdefault(name, []).extend(named or [stage.name])
    return causes


def align(
    a: Sequence[Row], b: Sequence[Row], to_a: Mapping[str, str], causes: Mapping[str, list[str]]
) -> list[Item]:
    """List the items in B's order. A removed node follows the last earlier node that B still has."""
    # Lineage pairs values by name, so both sides are first put into one namespace.
    shown_a = {_renamed(row, lambda name: f"={name}"): row for row in a}
    shown_b = {_renamed(row, lambda name: f"={to_a[name]}" if name in to_a else f"+{name}"): row for row in b}
    in_a = {first_output(shown): row for shown, row in shown_a.items()}

    items, changed = [], set()
    for change in lineage.derive(list(shown_a), list(shown_b), {}):
        old, new = [shown_a[row] for row in change.removed], [shown_b[row] for row in change.added]
        behind = (cause for row in (*old, *new) for cause in causes.get(first_output(row), ()))
        kind: Kind = "changed" if old and new else "added" if new else "removed"
        items.append(Item(old, new, kind, list(dict.fromkeys(behind))))
        changed.update(new)
    items += [
        Item([in_a[first_output(shown)]], [row], "same")
        for shown, row in shown_b.items()
        if row not in changed
    ]
    for item in items:
        _align_bodies(item, to_a, causes)
    return _in_order(items, a, b)


def _align_bodies(item: Item, to_a: Mapping[str, str], causes: Mapping[str, list[str]]) -> None:
    old, new = ([inner for row in rows for inner in row.body] for rows in (item.old, item.new))
    if not (old or new):
        return
    inner_a, inner_b = _defined(old, item.old), _defined(new, item.new)
    if [row.op for row in old] == [row.op for row in new] and len(inner_a) == len(inner_b):
        inner = dict(zip(inner_b, inner_a, strict=True))
    else:
        inner = {name: name for name in set(inner_a) & set(inner_b)}
    captured = {name: to_a[name] for row in item.new for name in row.inputs if name in to_a}
    item.body = align(old, new, captured | inner, causes)


def _defined(body: Sequence[Row], owners: Sequence[Row]) -> list[str]:
    """List a subgraph's own values, in the order in which they appear."""
    outer = {name for row in owners for name in row.inputs}
    names = (name for row in body for name in (*row.inputs, *row.outputs) if name not in row.constants)
    return [name for name in dict.fromkeys(names) if name and name not in outer]


def _renamed(row: Row, rename: Callable[[str], str]) -> Row:
    """Copy a row with its values renamed. A subgraph's own values are named by their position."""
    attributes, body = row.attributes, row.body
    if row.body:
        own = {name: f"#{place}" for place, name in enumerate(_defined(row.body, [row]))}
        body = [
            _renamed(inner, lambda name: f"{own[name]}#" if name in own else rename(name)) for inner in body
        ]
        attributes = {key: _without_names(value, own) for key, value in attributes.items()}
    return replace(
        row,
        attributes=attributes,
        inputs=[name and rename(name) for name in row.inputs],
        outputs=[name and rename(name) for name in row.outputs],
        constants={rename(name): content for name, content in row.constants.items()},
        body=body,
    )


def _without_names(value: Any, own: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [own.get(each, each) if isinstance(each, str) else each for each in value]
    return value


def _in_order(items: list[Item], a: Sequence[Row], b: Sequence[Row]) -> list[Item]:
    place_b = {row: float(place) for place, row in enumerate(b)}
    kept = {row: place_b[item.row] for item in items if item.new for row in item.old}
    place_a, last = {}, -1.0
    for row in a:
        last = kept.get(row, last)
        place_a[row] = last + 0.5
    return sorted(items, key=lambda item: (place_b if item.new else place_a)[item.row])


def _operators(rows: Sequence[Row], most: int = 4) -> str:
    if len(rows) <= most:
        return " ".join(row.op for row in rows)
    return f"{len(rows)} nodes"
