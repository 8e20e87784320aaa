"""The edits that the palette offers. Each is a pass as `--pass` spells it, with its place in the chain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gsurg.inspect.app.outline import TreeEntry
from gsurg.inspect.snapshot import Snapshot, first_output
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.ports import Signature
from gsurg.surgery.run.protocol import Pass
from gsurg.surgery.run.spelling import quote


@dataclass(frozen=True)
class Edit:
    title: str
    text: str
    place: int
    replaces: bool = False
    """Whether it replaces the pass at `place`. Otherwise it is inserted there."""
    is_complete: bool = True
    """False if the user is to finish `text`."""

    def applied_to(self, passes: Sequence[str]) -> tuple[str, ...]:
        """An edit with no text removes the pass that it replaces."""
        later = passes[self.place + 1 :] if self.replaces else passes[self.place :]
        return *passes[: self.place], *filter(None, [self.text]), *later


def name_of(spelling: str) -> str:
    return spelling.partition(":")[0].strip()


def stages_of(passes: Sequence[str], stages: Sequence[Snapshot]) -> list[int]:
    """Find the stage of each pass that ran. The runner's own conversions and fixes lie between them."""
    found: list[int] = []
    for index, stage in enumerate(stages):
        waiting = passes[len(found) :]
        if index and waiting and stage.record and stage.name in (waiting[0], *_names(waiting[0])):
            found.append(index)
    return found


def _names(spelling: str) -> Iterator[str]:
    """Yield the names that the pass may have. One from a file, as `my.py:square`, has a colon in it."""
    parts = spelling.split(":")
    yield from (parts[0], ":".join(parts[:2]))


def offered(
    passes: Sequence[str], place: int, known: Sequence[Pass], entry: TreeEntry | None, ports: Signature | None
) -> list[Edit]:
    """List the edits for the selected entry, where the stage on show follows the first `place` passes."""
    declared = {each.name: each for each in known}
    edits = [
        *_keeping(passes[:place], declared, entry),
        *_cuts(entry, place),
        *_of_ports(ports, entry, place),
    ]
    if place:
        last = passes[place - 1]
        edits += [
            Edit(f"Change the options of {name_of(last)}", _open(last), place - 1, True, is_complete=False),
            Edit(f"Take {name_of(last)} off the chain", "", place - 1, True),
        ]
    return edits + [Edit(each.help, f"{each.name}:", place, is_complete=not each.options) for each in known]


def _open(spelling: str) -> str:
    """Add the sign that must come before a further option."""
    return f"{spelling}{',' if ':' in spelling else ':'}"


def _keeping(passes: Sequence[str], declared: dict[str, Pass], entry: TreeEntry | None) -> Iterator[Edit]:
    """Offer to add the entry to `keep=` of each earlier pass that has that option."""
    if entry is None or not (names := _names_before(entry)):
        return
    what = entry.path or (names[0] if len(names) == 1 else f"these {len(names):,}")
    for place, spelling in reversed(list(enumerate(passes))):
        declaration = declared.get(name_of(spelling))
        if declaration and any(option.name == "keep" for option in declaration.options):
            text = f"{_open(spelling)}keep={','.join(map(quote, names))}"
            yield Edit(f"Keep {what} out of {declaration.name}", text, place, replaces=True)


def _names_before(entry: TreeEntry) -> list[str]:
    """Name the entry's modules or nodes as the pass met them."""
    if entry.path:
        return [entry.path]
    if entry.item is not None:
        rows = entry.item.old or (entry.parent.item.old if entry.parent and entry.parent.item else [])
        return [_label(row) for row in rows or entry.item.new]
    return [name for child in entry.children if child.role != "output" for name in _names_before(child)]


def _cuts(entry: TreeEntry | None, place: int) -> Iterator[Edit]:
    if entry is not None and entry.path:
        path = quote(entry.path)
        yield Edit(f"End the model before {entry.path}", f"extract:before={path}", place)
        yield Edit(f"End the model after {entry.path}", f"extract:after={path}", place)
        yield Edit(f"Keep only {entry.path}", f"extract:scope={path}", place)
    elif entry is not None and entry.item is not None and entry.item.new:
        rows, op = entry.item.new, entry.item.row.op
        made = {name for row in rows for name in row.outputs}
        read = [name for row in rows for name in row.inputs if name and name not in (*made, *row.constants)]
        inputs, outputs = (
            ",".join(map(quote, dict.fromkeys(filter(None, names)))) for names in (read, rows[-1].outputs)
        )
        if inputs:
            yield Edit(f"End the model before this {op}", f"extract:outputs={inputs}", place)
        yield Edit(f"End the model after this {op}", f"extract:outputs={outputs}", place)
        if inputs:
            yield Edit(f"Start the model at this {op}", f"extract:inputs={inputs}", place)
        yield Edit(f"Start the model after this {op}", f"extract:inputs={outputs}", place)
        yield Edit(f"Bypass this {op}", f"bypass:nodes={quote(_label(rows[-1]))}", place)


def _of_ports(ports: Signature | None, entry: TreeEntry | None, place: int) -> Iterator[Edit]:
    """Offer edits of inputs, outputs and sizes, first of those that the selected entry reads or gives."""
    if ports is None:
        return
    rows = entry.item.new if entry and entry.item else []
    near = {entry.label if entry else "", *(name for row in rows for name in (*row.inputs, *row.outputs))}
    dims = dict.fromkeys(dim for port in ports.inputs for dim in port.shape or () if isinstance(dim, str))
    edits = [
        *((port.name, f"Pin the input {port.name}, {port}", "set-input") for port in ports.inputs),
        *((dim, f"Fix the size {dim}", "set-shape") for dim in dims),
        *((port.name, f"Rename {port.name}", "rename") for port in (*ports.inputs, *ports.outputs)),
    ]
    for name, title, verb in sorted(edits, key=lambda each: each[0] not in near):
        yield Edit(title, f"{verb}:{quote(name)}=", place, is_complete=False)


def _label(row: Row) -> str:
    return row.name or first_output(row)
