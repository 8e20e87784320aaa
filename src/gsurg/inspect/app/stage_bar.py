"""The bar at the top of the screen, with a card for each stage."""

from collections.abc import Sequence

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from gsurg.inspect import text
from gsurg.inspect.app import look
from gsurg.inspect.app.look import Piece, plain
from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.verify.metrics import EXACT_SNR, ROUNDING_SNR, worst

_NARROWEST_CARD, _WIDEST_CARD = 25, 36


class StageBar(Widget):
    class Picked(Message):
        def __init__(self, stage: int, *, as_a: bool) -> None:
            super().__init__()
            self.stage, self.as_a = stage, as_a

    def __init__(self, stages: Sequence[Snapshot]) -> None:
        super().__init__()
        self.show(stages)

    def show(self, stages: Sequence[Snapshot]) -> None:
        self._stages = stages
        self.a = self.b = 0
        self.snrs: dict[tuple[int, int], float | None] = {}
        """The SNR between the outputs of two stages, as far as it is known."""
        for index, stage in enumerate(stages):
            if record := stage.record:
                for other, found in ((0, worst(record.original)), (index - 1, worst(record.previous))):
                    if found:
                        self.snrs[other, index] = found.snr

    def render(self) -> Text:
        shown, width = self._layout()
        lines = [plain("◂" if row == 1 and shown[0] else " ") for row in range(3)]
        for index in shown:
            edge = ("┃ ", look.ACCENT) if index in (self.a, self.b) else ("│ ", look.FAINT)
            for line, pieces in zip(lines, self._card(index), strict=True):
                cell = plain(edge, *pieces)
                cell.truncate(width - 1, overflow="ellipsis", pad=True)
                line.append_text(cell + plain(" "))
        if shown[-1] + 1 < len(self._stages):
            lines[1].append("▸")
        return Text("\n", no_wrap=True).join(lines)

    def on_click(self, event: events.Click) -> None:
        shown, width = self._layout()
        if (place := (event.x - 1) // width) in range(len(shown)):
            self.post_message(self.Picked(shown[place], as_a=event.button != 1 or event.shift or event.ctrl))

    def _layout(self) -> tuple[range, int]:
        """Return the stages that fit, which always include B, and the width of a card."""
        room = max(self.size.width - 2, _NARROWEST_CARD)
        count = min(len(self._stages), room // _NARROWEST_CARD)
        first = min(max(self.b - count // 2, 0), len(self._stages) - count)
        return range(first, first + count), min(room // count, _WIDEST_CARD)

    def _card(self, index: int) -> list[list[Piece]]:
        stage, record = self._stages[index], self._stages[index].record
        role = "" if self.a == self.b else {self.a: " A ", self.b: " B "}.get(index, "")
        title: list[Piece] = [(role, f"reverse bold {look.ACCENT}"), " " if role else ""]
        title += [
            (stage.name, "bold" if index in (self.a, self.b) else ""),
            (f"  {record.seconds:.1f} s" if record else "", look.FAINT),
        ]
        sizes = [text.counted(stage.nodes, "node")] if stage.nodes is not None else []
        sizes += [text.size(stage.bytes)] if stage.bytes else []
        snrs = self._snr("vs prev", index - 1, index)
        if record and record.status == "failed":
            snrs.insert(0, ("failed  ", look.BAD))
        elif index != 1:
            snrs += self._snr("orig", 0, index)
        idle = "unchanged" if record and record.status == "unchanged" else stage.level
        return [title, [("  ".join(sizes), look.FAINT)], [*snrs, ("dB" if snrs else idle, look.FAINT)]]

    def _snr(self, label: str, a: int, b: int) -> list[Piece]:
        snr = self.snrs.get((a, b))
        if snr is None:
            return []
        figure = "∞" if snr >= EXACT_SNR else "-∞" if snr <= -EXACT_SNR else f"{snr:.0f}"
        return [(f"{label} ", look.FAINT), (f"{figure} ", look.GOOD if snr >= ROUNDING_SNR else look.WARN)]
