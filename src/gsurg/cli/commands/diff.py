"""`gsurg diff`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import findings as shared
from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.levels import OUTPUT_LEVELS
from gsurg.surgery.samples.settings import SampleSettings

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal


@click.command(short_help="Compare two models, and find the first value that differs.")
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.SAMPLES
@click.option("--min-snr", type=float, metavar="DB", help="Also accept outputs that agree only this well.")
@click.option(
    "--max-mel-gap", type=float, metavar="DB", help="Judge audio by its log-mel spectrogram, up to this gap."
)
@click.option(
    "--max-moved", type=float, metavar="SHARE", help="Accept this share of durations rounded otherwise."
)
@click.option("--max-pause-noise", type=float, metavar="DB", help="Accept pauses that are this much louder.")
@click.option(
    "--max-flipped", type=float, metavar="SHARE", help="Judge probabilities by the decisions that flip."
)
@click.option(
    "--markdown", "markdown_path", type=options.PATH, metavar="FILE", help="Write the findings as Markdown."
)
@click.option(
    "--html",
    "html_path",
    type=options.PATH,
    metavar="FILE",
    help="Write them as one page, with plots and audio.",
)
@click.option("--blame", is_flag=True, help="Rank modules and nodes by what each alone does to the output.")
@options.ON_TARGET
@options.RUN
@shared.MEMORY
@options.TRUST_PT2
@reporting
def diff(
    terminal: Terminal,
    a: Path,
    b: Path,
    markdown_path: Path | None,
    html_path: Path | None,
    min_snr: float | None,
    blame: bool,
    memory_mb: int,
    trust_pt2: bool,
    target: str | None,
    run: bool,
    **flags: Any,
) -> Document:
    """Show how B's nodes and numbers differ from A's, and the first value that diverges.

    Exits with 0 when the outputs agree up to rounding, and with 1 when they do not. With --run, B runs on the target.
    """
    from gsurg.inspect.comparing import compare
    from gsurg.inspect.render import html, markdown, sections
    from gsurg.inspect.workbench import WorkbenchSettings
    from gsurg.surgery.storage.text_file import write_text
    from gsurg.surgery.verify.hearing import Heard

    _check_arguments(a, b, [markdown_path, html_path], min_snr)
    runtime, min_snr = shared.runtime_and_limit(target, run, min_snr)
    request = WorkbenchSettings(
        (a, b), SampleSettings.of(flags), min_snr, memory_mb, trust_pt2, Heard.limits(flags), runtime
    )
    with shared.spinner(terminal) as progress:
        findings, document = compare(request, progress, blame=blame)

    stages = [each for each in (findings.a, findings.b) if each]
    outline = [*sections.stages(stages, labels="AB"), *sections.comparison(findings)]
    title = f"{stages[0].name} against {stages[1].name}"
    shared.show(terminal, outline)
    if markdown_path:
        write_text(markdown_path, markdown.render(title, outline))
    if html_path:
        write_text(html_path, html.render(title, outline, findings))
    return document


def _check_arguments(a: Path, b: Path, reports: Sequence[Path | None], min_snr: float | None) -> None:
    for path in filter(None, reports):
        if path.resolve() in (a.resolve(), b.resolve()) or path.suffix.lower() in (*OUTPUT_LEVELS, ".data"):
            raise InputError(f"the report would replace the model {path}. Give it a name of its own.")
    if min_snr is not None and math.isnan(min_snr):
        raise InputError("--min-snr must be a number of decibels, such as 40.")
