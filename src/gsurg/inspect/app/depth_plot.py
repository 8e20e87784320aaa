"""Plots each value's error in graph order, or for a single stage each value's magnitude."""

from itertools import groupby
from operator import itemgetter

from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from gsurg.inspect import series
from gsurg.inspect.app import look
from gsurg.inspect.app.look import plain
from gsurg.inspect.findings import Findings

_AXIS_WIDTH = 8


class DepthPlot(Widget):
    class Picked(Message):
        def __init__(self, value: str) -> None:
            super().__init__()
            self.value = value

    def __init__(self) -> None:
        super().__init__()
        self._bars: list[series.Bar] = []
        self._places: dict[str, int] = {}
        self._columns: list[series.Bar] = []
        self._labels = "", ""
        self._marked: str | None = None

    def show(self, findings: Findings) -> None:
        self._bars, self._columns = series.by_depth(findings), []
        self._places = {point.value: place for place, point in enumerate(self._bars)}
        self._labels = ("0 dB", f"{series.BEST_SNR:.0f} dB") if findings.a else ("65504", "0.1")
        self.border_title = "Error by depth" if findings.a else "Largest magnitude by depth"
        self.display = bool(self._bars)
        self.refresh()

    def mark(self, value: str | None) -> None:
        self._marked = value
        self.refresh(Region(0, self.size.height - 1, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        """Draw a line of the bars. The last line marks the nodes that introduce error, and the selection."""
        count, height = max(self.size.width - _AXIS_WIDTH, 1), self.size.height - 1
        if len(self._columns) != count:
            self._columns = series.columns(self._bars, count)
        if y < height:
            label = self._labels[0] if y == 0 else self._labels[1] if y == height - 1 else ""
            cells = [
                (look.bar(max(p.height, 1e-3), y, height), look.DRIFT_STYLES[p.kind]) for p in self._columns
            ]
        else:
            label = ""
            cells = [("▲", look.BAD) if p.kind == "introduces" else ("─", look.FAINT) for p in self._columns]
            if (place := self._places.get(self._marked or "")) is not None:
                cells[int((place + 0.5) * count / len(self._bars))] = "◆", look.BOLD_ACCENT
        runs = (("".join(sign for sign, _ in run), style) for style, run in groupby(cells, key=itemgetter(1)))
        line = plain((f"{label:>{_AXIS_WIDTH - 1}} ", look.FAINT), *runs)
        strip = Strip(line.render(self.app.console))
        return strip.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.x - _AXIS_WIDTH in range(len(self._columns)):
            self.post_message(self.Picked(self._columns[offset.x - _AXIS_WIDTH].value))
