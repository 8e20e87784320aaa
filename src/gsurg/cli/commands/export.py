"""`gsurg export`."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.surgery.run.settings import RunSettings

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal


@click.command(short_help="Export an unmodified torch model to a raw .pt2 or .onnx.")
@click.argument("model")
@click.option("-o", "--output", type=options.PATH, required=True, help="The .pt2 or .onnx file to write.")
@options.MODULE
@click.option(
    "--call",
    metavar="CHAIN|FILE.py:NAME",
    help="Methods to call, as in 'encode(x).latent_dist.mode()', or a function of the model and its inputs.",
)
@click.option(
    "--input",
    "specs",
    multiple=True,
    metavar="NAME=TYPE[SIZES]",
    help="An input, as in 'latent=f32[1,T=8..1000,64]'; repeats.",
)
@click.option(
    "--output-name", "output_names", multiple=True, metavar="NAME", help="For each output; repeats."
)
@click.option(
    "--kv-cache", is_flag=True, help="Export a language model with its cache as inputs and outputs."
)
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float16", "bfloat16"]),
    help="Load the weights as this type.  [default: as stored]",
)
@click.option("--opset", type=int, help="The ONNX opset, exactly.  [default: 20]")
@click.option(
    "--exporter",
    type=click.Choice(["dynamo", "legacy"]),
    default="dynamo",
    show_default=True,
    help="For ONNX.",
)
@options.TRUST_REMOTE_CODE
@options.flags(RunSettings, without=("save_inputs", "keep_stages", "trust_pt2"))
@reporting
def export(terminal: Terminal, model: str, output: Path, **flags: Any) -> Document:
    """Export MODEL, which is file.py:NAME, package.module:NAME or hf:REPO, and check it against eager torch.

    NAME is a torch module, or a function that returns one.
    """
    from gsurg._api import make_job
    from gsurg.cli.stages import StagePrinter
    from gsurg.exporters.request import Request
    from gsurg.exporters.run import run

    flags["output_names"] = [name for names in flags["output_names"] for name in names.split(",")]
    request = Request(**{field.name: flags[field.name] for field in fields(Request)})
    job = make_job(model, [], output, RunSettings.of(flags))
    with StagePrinter(terminal, ["set-opset"]) as printer:
        _, report, _ = run(request, job, printer)
    printer.summarize(report)
    return report.to_json()
