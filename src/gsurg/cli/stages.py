"""Shows a run as it goes: a spinner for the work in hand, and a row for each finished stage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from rich.status import Status

from gsurg.cli.terminal import Piece, Terminal
from gsurg.inspect.text import size
from gsurg.surgery.run.closing import closing_line

if TYPE_CHECKING:
    from gsurg.surgery.run.report import Report, Stage

_DECLINED_SHOWN = 5
_WIDTHS = (7, 10, 11, 8)


class Spinner:
    """Shows the work in hand, and nothing of what is finished."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        spinner = "dots" if terminal.err.encoding.startswith("utf") else "line"
        self._status = (
            Status("starting", console=terminal.err, spinner=spinner) if terminal.err.is_terminal else None
        )

    def __enter__(self) -> Self:
        self.working("starting")
        return self

    def __exit__(self, *_: object) -> None:
        if self._status is not None:
            self._status.stop()

    def working(self, text: str) -> None:
        if self._status is not None:
            self._status.update(self._terminal.text(text))
            self._status.start()

    def finished(self, stage: Stage) -> None:
        pass


class StagePrinter(Spinner):
    def __init__(self, terminal: Terminal, names: Sequence[str]) -> None:
        super().__init__(terminal)
        self._width = max(len(name) for name in ("output", *names))
        self._is_first = True

    def finished(self, stage: Stage) -> None:
        if self._status is not None:
            self._status.stop()
        summary = stage.to_json()
        if self._is_first:
            self._is_first = False
            self._row(("stage", "dim"), [(title, "dim") for title in ("nodes", "size", "SNR", "time")])
        nodes = "" if stage.nodes is None else f"{stage.nodes:,}"
        cells = [
            (nodes, ""),
            ("" if stage.bytes is None else size(stage.bytes), ""),
            _snr(summary),
            ("cached" if stage.figures.get("cached") else f"{stage.seconds:.1f} s", "dim"),
        ]
        declined = [(f"  {len(stage.declined)} declined", "yellow")] if stage.declined else []
        self._row((stage.name, "bold"), cells, *declined)

        for note in summary["notes"]:
            self._terminal.line((note, "bold red" if note.startswith("WARNING") else ""), indent=2)
        by_reason: dict[str, list[str]] = {}
        for each in stage.declined:
            by_reason.setdefault(each.reason, []).append(each.subject)
        for reason, (first, *others) in list(by_reason.items())[:_DECLINED_SHOWN]:
            subjects = f"{first} and {len(others)} more" if others else first
            self._terminal.line(("declined ", "yellow"), f"{subjects}: {reason}", indent=2)
        if len(by_reason) > _DECLINED_SHOWN:
            self._terminal.line(("the run folder's report lists the other reasons", "dim"), indent=2)

    def summarize(self, report: Report) -> None:
        line = self._terminal.line
        line()
        line(
            "Wrote ", (str(report.output), "bold"), f" and {report.meta}; the report is in {report.run_dir}."
        )
        if report.host_steps:
            line(
                f"Host steps: {', '.join(report.host_steps)}. Run them with gsurg.host.load({report.meta!r})."
            )
        headline, rest = closing_line(document := report.to_json())
        line((headline, "bold green" if document["verified"] else "bold yellow"), rest)

    def _row(self, name: tuple[str, str], cells: list[tuple[str, str]], *rest: Piece) -> None:
        aligned = [(text.rjust(width), style) for (text, style), width in zip(cells, _WIDTHS, strict=True)]
        self._terminal.line((name[0].ljust(self._width), name[1]), *aligned, *rest)


def _snr(stage: dict[str, Any]) -> tuple[str, str]:
    """Format a stage's SNR: a pass's against the stage before it, and the output's against the original."""
    numerics = stage["numerics"]
    if stage["status"] == "failed":
        return "failed", "bold red"
    if not numerics:
        return ("unchanged" if stage["status"] == "unchanged" else ""), "dim"
    found = numerics["original" if stage["name"] == "output" else "previous"]
    if found["problem"]:
        return "at floor", "yellow"
    if not found["max_error"]:
        return "exact", "green"
    return f"{found['snr']:.1f} dB", "green" if found["snr"] >= 80 else "yellow"
