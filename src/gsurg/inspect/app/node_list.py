"""The tree of nodes with their numerics. Only the lines in view are drawn, so its size does not matter."""

from typing import ClassVar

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
from gsurg.inspect.app import columns as figures
from gsurg.inspect.app import look
from gsurg.inspect.app.filters import Filter
from gsurg.inspect.app.look import Piece, plain
from gsurg.inspect.app.outline import NodeOutline, TreeEntry
from gsurg.inspect.render.sections import MARKS
from gsurg.inspect.snapshot import first_output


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
        is_new_order = outline.by_blame != self.outline.by_blame
        opened = {
            each.key: each.is_open for each in self.outline.entries if each.children and not is_new_order
        }
        is_placed = self.cursor and not (is_new_order and outline.by_blame)
        key = self.selected.key if self.selected and is_placed else None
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
            matches = [e for e in self.outline.entries if not e.is_group and wanted(e)]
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
        columns = figures.fitting(self.outline, width)
        cells: list[Piece] = []
        if index < 0:
            line, cells = plain(("  node", look.FAINT)), [(column.title, look.FAINT) for column in columns]
        elif index < len(self.lines):
            entry, depth = self.lines[index]
            line = _label(entry, depth)
            is_quiet = entry.is_open and entry.item is None and not self.outline.by_blame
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

    def _rebuild(self, around: TreeEntry | None) -> None:
        self.lines = self.outline.lines(self.filter or None)
        # Assigning the size would lay the whole screen out again, which takes longer than all the rest.
        self.set_reactive(NodeList.virtual_size, Size(0, len(self.lines) + 1))
        self.vertical_scrollbar.window_virtual_size = len(self.lines) + 1
        self.scroll_y = min(self.scroll_y, self.max_scroll_y)
        self._drawn.clear()
        self.refresh()
        title, narrowed = _title(self.outline), self.filter.describe()
        self.border_title = Content(text.printable(f"{title}, only {narrowed}" if narrowed else title))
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


def _title(outline: NodeOutline) -> str:
    """Say what the figures compare, and on which sample."""
    a, b, numerics = outline.findings.a, outline.findings.b, outline.findings.numerics
    sample = f", on {numerics.sample}" if numerics and numerics.sample else ""
    if a is None:
        return f"{b.name}{sample}"
    if outline.by_blame:
        return f"Blame: {a.name}'s output with one part from {b.name}{sample}"
    return f"{a.name} → {b.name}{sample}"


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
    nodes = entry.counts.total()
    facts = [f"{len(entry.children)} alike"] if entry.role == "repeat" else []
    facts += [text.counted(nodes, "node") if nodes else str(len(entry.children))]
    line += plain(
        (entry.label, look.MODULE if entry.role != "run" else ""), (f"  {', '.join(facts)}", look.FAINT)
    )
    for kind in ("changed", "added", "removed"):
        if count := entry.counts[kind]:
            line += plain(
                (", ", look.FAINT),
                (f"{'all' if count == nodes else f'{count:,}'} {kind}", look.KIND_STYLES[kind]),
            )
    return line
