"""Error by depth, or for one stage the size of its values."""

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from gsurg.inspect import series
from gsurg.inspect.app import look
from gsurg.inspect.app.look import plain
from gsurg.inspect.findings import Findings

_AXIS = 8


class DepthPlot(Widget):
    class Picked(Message):
        def __init__(self, value: str) -> None:
            super().__init__()
            self.value = value

    def __init__(self) -> None:
        super().__init__()
        self._points: list[series.Point] = []
        self._places: dict[str, int] = {}
        self._columns: list[series.Point] = []
        self._labels = "", ""
        self._marked: str | None = None

    def show(self, findings: Findings) -> None:
        self._points, self._columns = series.by_depth(findings), []
        self._places = {point.value: place for place, point in enumerate(self._points)}
        self._labels = ("0 dB", f"{series.BEST_SNR:.0f} dB") if findings.a else ("65504", "0.1")
        self.border_title = "Error by depth" if findings.a else "Largest magnitude by depth"
        self.display = bool(self._points)
        self.refresh()

    def mark(self, value: str | None) -> None:
        self._marked = value
        self.refresh()

    def render(self) -> Text:
        count, height = max(self.size.width - _AXIS, 1), self.size.height
        if len(self._columns) != count:
            self._columns = series.columns(self._points, count)
        place = self._places.get(self._marked or "")
        marked = None if place is None else int((place + 0.5) * count / len(self._points))
        lines = []
        for row in range(height - 1):
            label = self._labels[0] if row == 0 else self._labels[1] if row == height - 2 else ""
            bars = (
                (look.bar(max(p.height, 0.001), row, height - 1), look.DRIFT_STYLES[p.kind])
                for p in self._columns
            )
            lines.append(plain((f"{label:>{_AXIS - 1}} ", look.FAINT), *bars))
        signs = (
            ("◆", f"bold {look.ACCENT}")
            if column == marked
            else ("▲", look.BAD)
            if p.kind == "introduces"
            else ("─", look.FAINT)
            for column, p in enumerate(self._columns)
        )
        return Text("\n", no_wrap=True).join([*lines, plain(" " * _AXIS, *signs)])

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.x - _AXIS in range(len(self._columns)):
            self.post_message(self.Picked(self._columns[offset.x - _AXIS].value))
