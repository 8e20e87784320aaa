"""The tree of nodes with their numerics. Only the lines in view are drawn, so its size does not matter."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from gsurg.inspect import text
from gsurg.inspect.app import look
from gsurg.inspect.app.filters import Filter
from gsurg.inspect.app.look import Piece, plain
from gsurg.inspect.app.outline import NodeOutline, TreeEntry
from gsurg.inspect.findings import B
from gsurg.inspect.render.sections import MARKS, headroom, span
from gsurg.inspect.snapshot import first_output

_NARROWEST_LABEL = 34
"""Columns of figures are dropped before a node's label gets less room than this."""
_SAFE_HEADROOM = 4.0
"""Less headroom is shown as a warning. The `fp16` pass asks for the same factor."""


def _snr(entry: TreeEntry) -> Piece:
    drift = entry.drift
    if drift is None:
        return ""
    return f"{text.snr(drift.total.snr)} {look.DRIFT_SIGNS[drift.kind]}", look.DRIFT_STYLES[drift.kind]


def _error(entry: TreeEntry) -> Piece:
    return text.number(entry.drift.total.max_error) if entry.drift and entry.drift.total.max_error else ""


def _range(entry: TreeEntry) -> Piece:
    return (span(entry.sketch), look.FAINT) if entry.sketch else ""


def _headroom(entry: TreeEntry) -> Piece:
    found = entry.sketch
    if entry.overflows:
        return f"{found.non_finite:,} inf" if found and entry.item and found.non_finite else "inf", look.BAD
    factor = found.headroom if found else None
    style = look.FAINT if not factor or factor >= _SAFE_HEADROOM else look.WARN if factor >= 1 else look.BAD
    return headroom(factor), style


class Column(NamedTuple):
    title: str
    width: int
    cell: Callable[[TreeEntry], Piece]
    priority: int
    compares: bool


_COLUMNS = (
    Column("SNR  ", 11, _snr, 0, compares=True),
    Column("error", 8, _error, 2, compares=True),
    Column("range", 16, _range, 3, compares=False),
    Column("fp16", 8, _headroom, 1, compares=False),
)


class NodeList(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", show=False),
        Binding("up,k", "move(-1)", show=False),
        Binding("pagedown,ctrl+d", "page(1)", show=False),
        Binding("pageup,ctrl+u", "page(-1)", show=False),
        Binding("home,g", "move(-1_000_000_000)", show=False),
        Binding("end,G", "move(1_000_000_000)", show=False),
        Binding("right,l", "unfold", show=False),
        Binding("left,h", "fold", show=False),
        Binding("space", "toggle_fold", show=False),
        Binding("z", "fold_all(False)", show=False),
        Binding("Z", "fold_all(True)", show=False),
    ]

    class Selected(Message):
        """Posted when the cursor moves to another entry."""

    def __init__(self, outline: NodeOutline) -> None:
        super().__init__()
        self.outline, self.filter = outline, Filter()
        self.lines = outline.lines(None)
        self.cursor = 0
        self._drawn: dict[tuple[int, bool, int], Strip] = {}

    @property
    def selected(self) -> TreeEntry | None:
        return self.lines[self.cursor][0] if self.lines else None

    def on_mount(self) -> None:
        self._rebuild(None)

    def show(self, outline: NodeOutline) -> None:
        """Show another tree, and keep the folds and the cursor where it has the same entries."""
        opened = {entry.key: entry.is_open for entry in self.outline.entries if entry.children}
        key = self.selected.key if self.selected and self.cursor else None
        for entry in outline.entries:
            if entry.children:
                entry.is_open = opened.get(entry.key, entry.is_open)
        self.outline = outline
        same = next((entry for entry in outline.entries if entry.key == key), None) if key else None
        outline.reveal([same] if same else [])
        self.narrow(self.filter, same)

    def narrow(self, wanted: Filter, around: TreeEntry | None) -> None:
        self.filter = wanted
        if wanted:
            matches = [e for e in self.outline.entries if e.role in ("node", "output") and wanted(e)]
            self.outline.reveal(e for e in matches if not (e.parent and e.parent.item and wanted(e.parent)))
            around = around if around in matches else next(iter(matches), None)
        self._rebuild(around)

    def go_to(self, entry: TreeEntry) -> None:
        """Select an entry, and drop the filter if that would hide it."""
        self.outline.reveal([entry])
        if self.filter and not self.filter(entry):
            self.filter = Filter()
        self._rebuild(entry)
        self.scroll_to(y=max(self.cursor - self._page // 2, 0), animate=False, immediate=True)

    def action_move(self, lines: int) -> None:
        self._select(self.cursor + lines)

    def action_page(self, pages: int) -> None:
        self._select(self.cursor + pages * self._page)

    def action_unfold(self) -> None:
        if (entry := self.selected) and entry.children and not entry.is_open:
            self.action_toggle_fold()
        else:
            self.action_move(1)

    def action_fold(self) -> None:
        if (entry := self.selected) and entry.is_open:
            self.action_toggle_fold()
        elif entry and entry.parent is not self.outline.root:
            self._rebuild(entry.parent)

    def action_toggle_fold(self) -> None:
        if (entry := self.selected) and entry.children:
            entry.is_open = not entry.is_open
            self._rebuild(entry)

    def action_fold_all(self, is_open: bool) -> None:
        for entry in self.outline.entries:
            entry.is_open = is_open and bool(entry.children)
        self._rebuild(self.selected)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and 0 < offset.y <= len(self.lines) - self.scroll_offset.y:
            self._select(self.scroll_offset.y + offset.y - 1)
            entry, depth = self.lines[self.cursor]
            if entry.item is None or offset.x <= 2 * depth + 3:
                self.action_toggle_fold()

    def render_line(self, y: int) -> Strip:
        """Draw one line. The first is the header, which does not scroll."""
        index = self.scroll_offset.y + y - 1 if y else -1
        key = index, index == self.cursor, self.scrollable_content_region.width
        if key not in self._drawn:
            self._drawn[key] = self._draw(*key)
        return self._drawn[key]

    def _draw(self, index: int, is_selected: bool, width: int) -> Strip:
        columns = self._columns(width)
        cells: list[Piece] = []
        if index < 0:
            line, cells = plain(("  node", look.FAINT)), [(column.title, look.FAINT) for column in columns]
        elif index < len(self.lines):
            entry, depth = self.lines[index]
            line = _label(entry, depth)
            is_quiet = entry.is_open and entry.item is None
            cells = ["" if is_quiet else column.cell(entry) for column in columns]
        else:
            line = plain(("  nothing matches; Esc clears the filter", look.FAINT) if index == 0 else "")
        line.truncate(width - sum(column.width for column in columns), overflow="ellipsis", pad=True)
        for cell, column in zip(cells, columns, strict=False):
            shown = plain(cell)
            shown.align("right", column.width)
            line += shown
        if is_selected and self.lines:
            line.stylize(Style(reverse=True) if self.app.no_color else Style(bgcolor="#2f3b63", bold=True))
        return Strip(line.render(self.app.console)).adjust_cell_length(width).apply_style(self.rich_style)

    @property
    def _page(self) -> int:
        return max(self.size.height - 1, 1)

    def _columns(self, width: int) -> list[Column]:
        findings = self.outline.findings
        is_compared = findings.a is not None and findings.numerics is not None
        fitting, room = [], width - _NARROWEST_LABEL
        for column in sorted(_COLUMNS, key=lambda column: column.priority):
            if (is_compared if column.compares else findings.sketches(B)) and column.width <= room:
                fitting.append(column)
                room -= column.width
        return [column for column in _COLUMNS if column in fitting]

    def _rebuild(self, around: TreeEntry | None) -> None:
        self.lines = self.outline.lines(self.filter or None)
        # Assigning the size would lay the whole screen out again, which takes longer than all the rest.
        self.set_reactive(NodeList.virtual_size, Size(0, len(self.lines) + 1))
        self.vertical_scrollbar.window_virtual_size = len(self.lines) + 1
        self.scroll_y = min(self.scroll_y, self.max_scroll_y)
        self._drawn.clear()
        self.refresh()
        findings, narrowed = self.outline.findings, self.filter.describe()
        stages = " → ".join(each.name for each in (findings.a, findings.b) if each)
        self.border_title = Content(text.printable(f"{stages}, only {narrowed}" if narrowed else stages))
        places = {entry: index for index, (entry, _) in enumerate(self.lines)}
        upward = (around, *around.ancestors()) if around else ()
        self._select(next((places[entry] for entry in upward if entry in places), 0))

    def _select(self, index: int) -> None:
        before, self.cursor = self.cursor, max(min(index, len(self.lines) - 1), 0)
        self.scroll_to_region(Region(0, self.cursor, 1, 2), animate=False, immediate=True, force=True)
        if self.border_subtitle:
            self.border_subtitle = None
        for line in (before, self.cursor):
            self.refresh_line(line + 1)
        self.post_message(self.Selected())


def _label(entry: TreeEntry, depth: int) -> Text:
    item = entry.item
    mark: Piece = (MARKS[item.kind], look.KIND_STYLES[item.kind]) if item else " "
    arrow = ("▾ " if entry.is_open else "▸ ") if entry.children else "  "
    line = plain(mark, " " * min(2 * depth + 1, 21), (arrow, look.FAINT))
    if item is not None:
        name = first_output(item.row)
        name = name.rpartition("/")[2] if item.row.scope and name.startswith("/") else name
        module = (f"{entry.module}  " if entry.module else "", look.MODULE)
        return line + plain(module, (entry.label, look.KIND_STYLES[item.kind]), (f"  {name}", look.FAINT))
    if entry.role == "output":
        return line + plain(("output", look.ACCENT), f"  {entry.label}")
    repeats = len(entry.children) if entry.role == "repeat" else 0
    line += plain((entry.label, look.MODULE), (f" x{repeats}" if repeats else "", look.ACCENT))
    if entry.counts.total() > repeats:
        line += plain((f"  ({entry.counts.total():,})", look.FAINT))
    for kind in ("changed", "added", "removed"):
        if entry.counts[kind]:
            line += plain((f" {MARKS[kind]}{entry.counts[kind]:,}", look.KIND_STYLES[kind]))
    return line
