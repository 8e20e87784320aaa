"""The detail pane. It does its own scrolling, since Textual's containers lay the screen out on every key."""

from rich.segment import Segment
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from gsurg.inspect.app import look
from gsurg.inspect.app.detail import Detail


class DetailPane(Widget):
    BORDER_TITLE = "Detail"

    def __init__(self) -> None:
        super().__init__()
        self._detail: Detail | None = None
        self._lines: list[list[Segment]] | None = None
        self._top = 0

    def show(self, detail: Detail | None) -> None:
        self._detail, self._lines, self._top = detail, None, 0
        self.refresh()

    def scroll_lines(self, count: int) -> None:
        self._top = max(min(self._top + count, len(self._rendered()) - self.size.height), 0)
        self.refresh()

    def on_resize(self) -> None:
        self.show(self._detail)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.scroll_lines(2)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.scroll_lines(-2)

    def render_line(self, y: int) -> Strip:
        lines, index = self._rendered(), self._top + y
        segments = lines[index] if index < len(lines) else []
        if y == self.size.height - 1 and index < len(lines) - 1:
            segments = list(look.plain(("J shows more", look.FAINT)).render(self.app.console))
        return Strip(segments).adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def _rendered(self) -> list[list[Segment]]:
        if self._lines is None:
            console, width = self.app.console, max(self.size.width, 20)
            content = self._detail.render(width, colour=not self.app.no_color) if self._detail else ""
            self._lines = console.render_lines(content, console.options.update_width(width), pad=False)
        return self._lines
