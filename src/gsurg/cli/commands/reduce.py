"""`gsurg reduce`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.surgery.errors import InputError
from gsurg.surgery.samples.settings import SampleSettings

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal

_NODES_SHOWN = 12


@click.command(short_help="Shrink a model to the smallest graph that still fails.")
@click.argument("model", type=options.PATH)
@click.option(
    "--check",
    metavar="COMMAND",
    help="A shell command that exits non-zero on the fault. {} stands for the model's path.",
)
@options.ON_TARGET
@options.RUN
@click.option("-o", "--output", type=options.PATH, help="The model to write. Default: NAME.reduced.onnx.")
@options.SAMPLES
@reporting
def reduce(
    terminal: Terminal,
    model: Path,
    check: str | None,
    target: str | None,
    run: bool,
    output: Path | None,
    **flags: Any,
) -> Document:
    """Shrink MODEL for a bug report, for as long as --check fails on it, or --target NAME --run finds it wrong.

    Each NAME.onnx that is tested or written has its inputs beside it, in NAME.inputs.npz. Exits with 1 if the
    whole model does not fail.
    """
    from gsurg.cli.stages import Spinner
    from gsurg.reducer import faults
    from gsurg.reducer import run as reducer
    from gsurg.targets.running import least_snr, runtimes_of

    if (check is None) == (options.runtime_of(target, run) is None):
        raise InputError("reduce needs either --check 'COMMAND {}', or --target NAME --run.")
    fault: faults.Fault
    if check is None:
        fault = faults.FaultOnTarget(runtimes_of(str(target)), least_snr(str(target)))
    else:
        fault = faults.FailingCommand(check)
    output = output or model.with_suffix(".reduced.onnx")
    with Spinner(terminal) as spinner:
        result = reducer.reduce(model, output, SampleSettings.of(flags), fault, spinner.working)
    _show(terminal, result)
    return result


def _show(terminal: Terminal, result: Document) -> None:
    from gsurg.inspect.text import counted, size

    for note in result["notes"]:
        terminal.line((note, "yellow"))
    terminal.columns([(each["op"], each["node"]) for each in result["left"][:_NODES_SHOWN]])
    if (more := len(result["left"]) - _NODES_SHOWN) > 0:
        terminal.line((f"and {more:,} more", "dim"), indent=2)
    terminal.line(f"It still fails: {result['symptom']}")
    nodes, sizes = result["nodes"], result["bytes"]
    terminal.line(
        (f"Wrote {result['output']}", "bold green"),
        f" and {result['inputs']}: {counted(nodes['after'], 'node')} of {nodes['before']:,}, ",
        f"{size(sizes['after'])} of {size(sizes['before'])}, after {counted(result['calls'], 'test')}.",
    )
