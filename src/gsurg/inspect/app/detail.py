"""Builds the contents of the detail pane for the selected entry."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from gsurg.inspect import text
from gsurg.inspect.app import charts, look
from gsurg.inspect.app.look import plain
from gsurg.inspect.app.node_view import node_view
from gsurg.inspect.app.outline import NodeOutline, TreeEntry
from gsurg.inspect.diff.changes import Item
from gsurg.inspect.diff.sketch import Sketch
from gsurg.inspect.findings import A, B
from gsurg.inspect.render.sections import MARKS, headroom, heard, origin, span
from gsurg.inspect.snapshot import first_output

_MOST_LINES, _MOST_WEIGHTS = 12, 2
LINK_KEYS = 9
"""Links are followed with the keys 1 to 9."""
_FEWEST_IN_HISTOGRAM = 9
"""A smaller constant is shown in full with its node."""


@dataclass(frozen=True)
class Link:
    value: str
    target: TreeEntry
    is_producer: bool


@dataclass(frozen=True)
class Detail:
    outline: NodeOutline
    entry: TreeEntry
    weights: tuple[Mapping[str, Sketch], Mapping[str, Sketch]]

    def names(self) -> tuple[str | None, str | None]:
        """Return the selected value's name in A and in B."""
        entry, matching = self.entry, self.outline.findings.matching
        if entry.is_group:
            return None, None
        if entry.drift is not None:
            return entry.drift.a, entry.drift.b
        name = first_output(entry.item.row) if entry.item else entry.label
        return (name, None) if entry.item and not entry.item.new else (matching.to_a.get(name), name)

    def marked(self) -> str | None:
        """Return the value to mark in the depth plot."""
        return self.entry.drift.b if self.entry.drift else self.names()[B]

    def waves(self) -> list[tuple[str, Any]]:
        numerics = self.outline.findings.numerics
        if numerics is None:
            return []
        inner = [
            survey.audio.get(name or "") for survey, name in zip(numerics.surveys, self.names(), strict=True)
        ]
        both = numerics.audio.get(self.entry.label, inner) if self.entry.role == "output" else inner
        return [(side, wave) for side, wave in zip(self._sides, both, strict=True) if wave is not None]

    def links(self) -> list[Link]:
        item, outline = self.entry.item, self.outline
        side = A if item and not item.new else B
        rows = (item.new or item.old) if item else []
        own = dict.fromkeys(name for row in rows for name in row.outputs if name)
        read = [name for row in rows for name in row.inputs if name not in own] if item else self.names()[1:]
        producers = outline.producers[side]
        before = [Link(name, producers[name], True) for name in dict.fromkeys(read) if name in producers]
        after = [
            Link(name, reader, False)
            for name in own
            for reader in dict.fromkeys(outline.readers[side].get(name, ()))
            if reader.parent is not self.entry
        ]
        return before + after

    def render(self, width: int, *, colour: bool) -> RenderableType:
        item, waves = self.entry.item, self.waves()
        blocks: list[tuple[str, list[RenderableType]]] = [
            ("", [*(self._heading(item) if item else self._module())]),
            ("The output, with this change alone", [*self._effect()]),
            (self._numerics_title, [*self._numerics()]),
            ("Audio (s saves it)", [*charts.sound(waves, width, colour=colour)] if waves else []),
            ("Values", [*self._histograms([self._sketch(side) for side in (A, B)], width)]),
            ("Producers and users", [*self._links()]),
            ("Node", [*node_view(item, width)] if item else []),
            *self._weights(width),
        ]
        parts: list[RenderableType] = []
        for title, block in blocks:
            if block:
                parts += [Text(), plain((title, look.BOLD_ACCENT)), *block] if title else block
        return Group(*parts)

    @property
    def _sides(self) -> Sequence[str]:
        return "AB" if self.outline.findings.a else ("", "")

    def _sketch(self, side: int) -> Sketch | None:
        return self.outline.findings.sketches(side).get(self.names()[side] or "")

    def _heading(self, item: Item) -> Iterator[Text]:
        row, mark = item.row, "" if item.kind == "same" else f"{MARKS[item.kind]} "
        yield plain((mark + item.summary(), f"bold {look.KIND_STYLES[item.kind]}"), "  ", row.name)
        facts = {
            "module": item.scope,
            "source": row.source,
            f"{item.kind} by": ", ".join(item.causes[:_MOST_LINES]),
        }
        yield from (plain((f"{key} ", look.FAINT), value) for key, value in facts.items() if value)
        subjects = {name for each in (*item.old, *item.new) for name in (each.name, *each.outputs) if name}
        for stage in self.outline.findings.between:
            for each in stage.record.declined if stage.record else ():
                if each.subject in subjects or (row.name and repr(row.name) in each.subject):
                    yield plain((f"{stage.name} declined it: ", look.WARN), each.reason)

    def _module(self) -> Iterator[RenderableType]:
        entry = self.entry
        if entry.role == "output":
            yield plain(("output  ", look.BOLD_ACCENT), entry.label)
            if kind := self.outline.findings.b.outputs.get(self.names()[B] or ""):
                yield plain((kind, look.FAINT))
            return
        holder = next((each.path for each in entry.ancestors() if each.path), "")
        yield plain((entry.path or f"{holder}  {entry.label}".strip(), look.MODULE))
        # A change of several nodes has each of them as a child, and only those are counted.
        items = (each.item for each in entry.walk() if each.item and (each.item.body or not each.children))
        counts = Counter(item.row.op for item in items if len(item.new) == 1)
        table = Table.grid(padding=(0, 2))
        for op, count in counts.most_common(_MOST_LINES):
            table.add_row(plain(op), plain((f"{count:,}", look.FAINT)))
        yield table

    @property
    def _numerics_title(self) -> str:
        findings, drift = self.outline.findings, self.entry.drift
        sample = drift.total.sample if drift else findings.numerics.sample if findings.numerics else ""
        return f"{'B against A' if drift else 'Its value'}{f', on {sample}' if sample else ''}"

    def _effect(self) -> Iterator[Text]:
        if (effect := self.entry.effect) is not None:
            figures = [f"SNR {text.snr(effect.snr)}", *(" ".join(pair) for pair in heard(effect).items())]
            yield plain(", ".join(figures))

    def _numerics(self) -> Iterator[Text]:
        drift, is_group = self.entry.drift, self.entry.is_group
        if drift is not None:
            style, total = look.DRIFT_STYLES[drift.kind], drift.total
            if is_group:
                yield plain(("worst at ", look.FAINT), drift.b)
            figures = f"largest error {text.number(total.max_error)}, cosine {total.cosine:.6f}"
            remark = total.problem or (figures if total.max_error else "")
            yield plain((text.snr(total.snr), style), "  ", remark)
            if drift.kind != "agrees" and self.entry.item is not None:
                yield plain((f"{look.DRIFT_SIGNS[drift.kind]} {origin(drift)}", style))
        for side, label in enumerate(self._sides):
            if (each := self._sketch(side)) is not None:
                yield plain(
                    (f"{label} " if label else "", look.FAINT),
                    f"{each.describe()}  {span(each)}",
                    (f"  fp16 {headroom(each.headroom)}" if each.headroom else "", look.FAINT),
                    (f"  {each.non_finite:,} not finite" if each.non_finite else "", look.BAD),
                )

    def _links(self) -> Iterator[Text]:
        links = self.links()
        for number, link in enumerate(links[:_MOST_LINES], 1):
            key, arrow = str(number) if number <= LINK_KEYS else " ", " ← " if link.is_producer else " → "
            target = link.target
            name = link.value if link.is_producer or not target.item else first_output(target.item.row)
            line = plain(
                (key, look.BOLD_ACCENT), (arrow, look.FAINT), target.label, (f"  {name}", look.FAINT)
            )
            line.stylize(Style(meta={"@click": f"app.follow({number})"}))
            line.no_wrap, line.overflow = True, "ellipsis"
            yield line
        if len(links) > _MOST_LINES:
            yield plain((f"and {len(links) - _MOST_LINES:,} more", look.FAINT))

    def _histograms(self, sketches: Sequence[Sketch | None], width: int) -> Iterator[Text]:
        labelled = zip(self._sides, sketches, strict=True)
        sides = [(label, each) for label, each in labelled if each and _has_histogram(each)]
        yield from charts.histograms(sides, width) if sides else ()

    def _weights(self, width: int) -> Iterator[tuple[str, list[RenderableType]]]:
        item = self.entry.item
        old, new = (
            [(n, known[n]) for row in rows for n in row.constants if n in known and _has_histogram(known[n])]
            for rows, known in zip((item.old, item.new) if item else ((), ()), self.weights, strict=True)
        )
        for place, (name, each) in enumerate((new or old)[:_MOST_WEIGHTS]):
            partner = old[place][1] if item and item.kind == "changed" and len(old) == len(new) else None
            yield f"Weight {name}", [*self._histograms([partner, each] if new else [each, None], width)]


def _has_histogram(sketch: Sketch) -> bool:
    return sketch.elements.size >= _FEWEST_IN_HISTOGRAM
