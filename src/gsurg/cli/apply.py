"""`gsurg apply`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli.command import TRUST_PT2, Document, reporting

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal
    from gsurg.surgery.protocol import Call

_PATH = click.Path(path_type=Path, readable=False)


@click.command(short_help="Run passes on a model, checking each.")
@click.argument("model", type=_PATH)
@click.option(
    "--pass",
    "passes",
    multiple=True,
    metavar="NAME[:KEY=VALUE,...]",
    help="A pass; repeats, and runs in order. `gsurg passes` lists them.",
)
@click.option(
    "-o",
    "--output",
    type=_PATH,
    help="The model to write: .onnx, .pt2 or .pte.  [default: MODEL.out.onnx or .pt2]",
)
@click.option(
    "--inputs",
    multiple=True,
    type=_PATH,
    help="A .npz, .npy or audio file, or a folder of them; repeats.  [default: made up]",
)
@click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=N|LOW..HIGH",
    help="A size or range for made-up inputs, and the range that a .pte is planned for; repeats.",
)
@click.option(
    "--sample-rate",
    type=click.IntRange(min=1),
    metavar="HZ",
    help="The rate that the model takes, for audio inputs.",
)
@click.option("--channel", type=int, help="The channel to take from audio inputs.  [default: mix down]")
@click.option("--no-verify", is_flag=True, help="Skip the numeric checks.")
@click.option(
    "--external-data", is_flag=True, help="Write the weights to a data file even if one file would hold them."
)
@click.option("--run-dir", type=_PATH, help="Where the report goes.  [default: OUTPUT.run]")
@click.option("--keep-stages", is_flag=True, help="Put each stage's model into the run folder.")
@TRUST_PT2
@reporting
def apply(
    terminal: Terminal,
    model: Path,
    passes: tuple[str, ...],
    output: Path | None,
    inputs: tuple[Path, ...],
    no_verify: bool,
    **settings: Any,
) -> Document:
    """Run passes on MODEL, check each by running it, and write the result with its .meta.json."""
    from gsurg.cli.stages import StagePrinter
    from gsurg.passes import catalog
    from gsurg.surgery.job import Job

    calls = [catalog.resolve(text) for text in passes]
    output = output or model.parent / f"{model.stem}.out{_suffix(model, calls)}"
    job = Job(
        model, calls, output, list(inputs) or None, verify=not no_verify, find=catalog.resolve, **settings
    )
    names = [call.name for call in calls] + ["split-complex"] * (model.suffix == ".pt2")
    with StagePrinter(terminal, names) as printer:
        from gsurg.surgery import runner

        _, report, _ = runner.run(job, printer)
    printer.summarize(report)
    return report.to_json()


def _suffix(model: Path, calls: Sequence[Call]) -> str:
    """That of the format in which the passes leave the model."""
    if model.suffix.lower() not in (".pt2", ".pte"):
        return ".onnx"
    for call in calls:
        levels = call.declaration.levels
        if call.name == "to-onnx" or not {"aten", "edge"} & levels.keys():
            return ".onnx"
        if call.name == "to-edge" or "aten" not in levels:
            return ".pte"
    return model.suffix
