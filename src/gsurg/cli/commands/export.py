"""`gsurg export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.exporters.settings import ExportSettings
from gsurg.surgery.run.settings import RunSettings

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal


@click.command(short_help="Export an unmodified torch model to .pt2, .onnx or .pte.")
@click.argument("model")
@click.option(
    "-o", "--output", type=options.PATH, required=True, help="The .pt2, .onnx or .pte file to write."
)
@options.PASSES
@options.FOR_TARGET
@options.flags(ExportSettings)
@options.flags(RunSettings, without=("save_inputs", "keep_stages", "trust_pt2"))
@reporting
def export(
    terminal: Terminal, model: str, output: Path, passes: tuple[str, ...], target: str | None, **flags: Any
) -> Document:
    """Export MODEL, which is file.py:NAME, package.module:NAME or hf:REPO, and check it against eager torch.

    NAME is a torch module, or a function that returns one. With no --pass and no --target, the graph is left raw.
    """
    from gsurg import catalog
    from gsurg._api import make_job
    from gsurg.cli.stages import StagePrinter
    from gsurg.exporters.run import run

    flags["output_names"] = [name for names in flags["output_names"] for name in names.split(",")]
    calls = [catalog.resolve(text) for text in passes]
    job = make_job(model, calls, output, RunSettings.of(flags), target, flags["opset"])
    with StagePrinter(terminal, ["split-complex", *(call.name for call in calls)]) as printer:
        _, report, _ = run(ExportSettings.of(flags), job, printer)
    printer.summarize(report)
    return report.to_json()
