"""`gsurg apply`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.surgery.run.settings import RunSettings
from gsurg.targets import SUFFIXES

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal


@click.command(short_help="Run passes on a model, checking each.")
@click.argument("model", type=options.PATH)
@options.PASSES
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    help="The model to write: .onnx, .pt2 or .pte.  [default: MODEL.out.onnx or .pt2]",
)
@options.FOR_TARGET
@options.flags(RunSettings)
@reporting
def apply(
    terminal: Terminal,
    model: Path,
    passes: tuple[str, ...],
    output: Path | None,
    target: str | None,
    **flags: Any,
) -> Document:
    """Run passes on MODEL, check each by running it, and write the result with its .meta.json."""
    from gsurg import catalog
    from gsurg.cli.stages import StagePrinter
    from gsurg.surgery.run.route import usual_suffix

    calls = [catalog.resolve(text) for text in passes]
    suffix = SUFFIXES[target] if target else usual_suffix(model, calls)
    output = output or model.parent / f"{model.stem}.out{suffix}"
    names = [call.name for call in calls]
    if model.suffix == ".pt2" or target:  # the column must also fit the longest pass that may be added
        names.append("split-complex")
    with StagePrinter(terminal, names) as printer:
        from gsurg._api import make_job
        from gsurg.surgery.run import runner

        job = make_job(model, calls, output, RunSettings.of(flags), target)
        _, report, _ = runner.run(job, printer)
    printer.summarize(report)
    return report.to_json()
