"""What `diff` and `inspect` share: their options, a spinner, and sections on the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from gsurg.cli import options

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal
    from gsurg.inspect.diff.tracing import OnProgress
    from gsurg.inspect.render.sections import Section
    from gsurg.surgery.runtimes.session import Runtime

MEMORY = click.option(
    "--memory",
    "memory_mb",
    type=click.IntRange(min=1),
    default=1024,
    show_default=True,
    metavar="MB",
    help="The most memory to fill with the models' intermediate values.",
)
_MOST_ROWS = 10
_TONES = {"plain": "bold", "good": "bold green", "bad": "bold red"}


@contextmanager
def spinner(terminal: Terminal) -> Iterator[OnProgress]:
    from gsurg.cli.stages import Spinner

    with Spinner(terminal) as shown:
        yield lambda text, share: shown.working(f"{text}  {share:.0%}" if share else text)


def runtime_and_limit(
    target: str | None, run: bool, min_snr: float | None
) -> tuple[Runtime | None, float | None]:
    """Return the runtime that --run asks for, and the SNR to accept: the user's, or else that target's own."""
    if (runtime := options.runtime_of(target, run)) is None or min_snr is not None:
        return runtime, min_snr
    from gsurg.targets.running import least_snr

    return runtime, least_snr(str(target))


def show(terminal: Terminal, sections: Iterable[Section]) -> None:
    for index, section in enumerate(sections):
        if index:
            terminal.line()
        terminal.line((section.title, _TONES[section.tone]))
        for line in section.lines:
            terminal.line(line, indent=2)
        rows, more = section.shown(len(section.rows) if section.title == "Stages" else _MOST_ROWS)
        if rows:
            terminal.columns(rows, style="", header=section.header)
        if more:
            terminal.line((more, "dim"), indent=2)
