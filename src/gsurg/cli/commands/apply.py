"""`gsurg apply`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.surgery.run.settings import RunSettings
from gsurg.targets import SUFFIXES

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal
    from gsurg.surgery.run.protocol import Call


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

    calls = [catalog.resolve(text) for text in passes]
    output = (
        output or model.parent / f"{model.stem}.out{SUFFIXES[target] if target else _suffix(model, calls)}"
    )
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


def _suffix(model: Path, calls: Sequence[Call]) -> str:
    """Return the suffix of the format in which the passes leave the model."""
    if model.suffix.lower() not in (".pt2", ".pte"):
        return ".onnx"
    for call in calls:
        levels = call.declaration.levels
        if call.converts_to == "onnx" or not {"aten", "edge"} & levels.keys():
            return ".onnx"
        if call.lowers or "aten" not in levels:
            return ".pte"
    return model.suffix
