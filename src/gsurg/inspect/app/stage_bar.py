"""A card for each stage."""

from collections.abc import Sequence

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from gsurg.inspect import text
from gsurg.inspect.app import look
from gsurg.inspect.app.look import Piece, plain
from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.verify.metrics import ROUNDING_SNR, worst

_NARROWEST, _WIDEST = 25, 36


class StageBar(Widget):
    class Picked(Message):
        def __init__(self, stage: int, *, as_a: bool) -> None:
            super().__init__()
            self.stage, self.as_a = stage, as_a

    def __init__(self, stages: Sequence[Snapshot]) -> None:
        super().__init__()
        self._stages = stages
        self.a = self.b = 0
        self.snrs: dict[tuple[int, int], float | None] = {}
        """Between the outputs of two stages, as far as they are known."""
        for index, stage in enumerate(stages):
            for other, comparisons in (
                ((0, stage.record.original), (index - 1, stage.record.previous)) if stage.record else ()
            ):
                if found := worst(comparisons):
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
        lines[1].append("▸" * (shown[-1] + 1 < len(self._stages)))
        return Text("\n", no_wrap=True).join(lines)

    def on_click(self, event: events.Click) -> None:
        shown, width = self._layout()
        if (place := (event.x - 1) // width) in range(len(shown)):
            self.post_message(self.Picked(shown[place], as_a=event.button != 1 or event.shift or event.ctrl))

    def _layout(self) -> tuple[range, int]:
        """The stages that fit, which always include B, and the width of each."""
        room = max(self.size.width - 2, _NARROWEST)
        count = min(len(self._stages), room // _NARROWEST)
        first = min(max(self.b - count // 2, 0), len(self._stages) - count)
        return range(first, first + count), min(room // count, _WIDEST)

    def _card(self, index: int) -> list[list[Piece]]:
        stage, record = self._stages[index], self._stages[index].record
        role = "" if self.a == self.b else {self.a: " A ", self.b: " B "}.get(index, "")
        title: list[Piece] = [(role, f"reverse bold {look.ACCENT}"), " " * bool(role)]
        title += [
            (stage.name, "bold" if index in (self.a, self.b) else ""),
            (f"  {record.seconds:.1f} s" if record else "", look.FAINT),
        ]
        sizes = [text.counted(stage.nodes, "node")] if stage.nodes is not None else []
        sizes += [text.size(stage.bytes)] if stage.bytes else []
        if record and record.status == "failed":
            last: list[Piece] = [("failed  ", look.BAD), *self._snr("prev", index - 1, index)]
        else:
            last = [
                *self._snr("prev", index - 1, index),
                *(self._snr("orig", 0, index) if index != 1 else ()),
            ]
        idle = "unchanged" if record and record.status == "unchanged" else stage.level
        return [
            title,
            [("  ".join(sizes), look.FAINT)],
            [*last, ("dB", look.FAINT)] if last else [(idle, look.FAINT)],
        ]

    def _snr(self, label: str, a: int, b: int) -> list[Piece]:
        snr = self.snrs.get((a, b))
        if snr is None:
            return []
        figure = "∞" if snr >= 300 else "-∞" if snr <= -300 else f"{snr:.0f}"
        return [(f"{label} ", look.FAINT), (f"{figure} ", look.GOOD if snr >= ROUNDING_SNR else look.WARN)]
