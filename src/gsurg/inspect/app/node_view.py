"""A node's attributes, inputs and outputs, or the two sides of a change next to each other."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gsurg.inspect.app import look
from gsurg.inspect.app.look import plain
from gsurg.inspect.diff.changes import Item
from gsurg.inspect.snapshot import first_output
from gsurg.surgery.graph.lineage import Row

_MOST_LINES, _LONGEST_VALUE, _SHORTEST_NAME = 12, 160, 16


def node_view(item: Item, width: int) -> Iterator[RenderableType]:
    """Describe an item's nodes. For a change of one node, lines that both sides share are written once."""
    if item.kind != "changed":
        yield from _lines(item.new or item.old, width)
        return
    old, new = (_lines(rows, width // 2) for rows in (item.old, item.new))
    if len(item.old) > 1 or len(item.new) > 1:
        yield _columns(old, new)
        return
    whole = _lines(item.new, width)
    texts = ([line.plain for line in lines] for lines in (old, new))
    for kind, a, end_a, b, end_b in SequenceMatcher(None, next(texts), next(texts)).get_opcodes():
        yield Group(*whole[b:end_b]) if kind == "equal" else _columns(old[a:end_a], new[b:end_b])


def _columns(old: Sequence[Text], new: Sequence[Text]) -> Table:
    table = Table.grid(expand=True)
    cells: list[RenderableType] = []
    for side, kind, lines in (("A ", "removed", old), ("B ", "added", new)):
        table.add_column(width=2)
        table.add_column(ratio=1, overflow="fold")
        cells += [plain((side, f"bold {look.KIND_STYLES[kind]}")), Group(*lines)]
    table.add_row(*cells)
    return table


def _lines(rows: Sequence[Row], width: int) -> list[Text]:
    """Describe one node in full, or several by their operators."""
    if len(rows) != 1:
        lines = []
        for row in rows[:_MOST_LINES]:
            lines.append(
                plain(row.op, (f"  {_tail(first_output(row), width - len(row.op) - 5)}", look.FAINT))
            )
        if len(rows) > _MOST_LINES:
            lines.append(plain((f"and {len(rows) - _MOST_LINES:,} more", look.FAINT)))
        return lines
    (row,) = rows
    lines = [plain((row.op, "bold"))]
    lines += [
        plain((f"{key} ", look.FAINT), str(value)[:_LONGEST_VALUE]) for key, value in row.attributes.items()
    ]
    notes = {name: content.partition(" weight ")[0] for name, content in row.constants.items()}
    notes.update(zip(row.outputs, row.types, strict=False))
    for label, names in (("in  ", row.inputs), ("out ", row.outputs)):
        for name in filter(None, names[:_MOST_LINES]):
            note = f" {notes.get(name, '')[:_LONGEST_VALUE]}".rstrip()
            lines.append(plain((label, look.FAINT), _tail(name, width - 7), (note, look.FAINT)))
    return lines


def _tail(name: str, width: int) -> str:
    """Shorten a name from the front, since names differ at their ends."""
    width = max(width, _SHORTEST_NAME)
    return name if len(name) <= width else f"…{name[1 - width :]}"
