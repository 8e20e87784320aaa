"""`gsurg check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.surgery.errors import CheckError
from gsurg.surgery.run.settings import RunSettings

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal

_PLACES_SHOWN = 2
_SEVERITIES = {"fail": ("fails     ", "bold red"), "fallback": ("falls back", "yellow")}


@click.command(short_help="List what blocks a model on a target, and the pass that fixes each.")
@click.argument("model", type=options.PATH)
@click.option("--target", type=options.TARGET, required=True, help="The runtime that the model is for.")
@click.option(
    "--strict", is_flag=True, help="Also exit with 1 if a node would fall back to a slower runtime."
)
@options.RUN
@options.SAMPLES
@options.TRUST_PT2
@reporting
def check(terminal: Terminal, model: Path, target: str, strict: bool, **flags: Any) -> Document:
    """List what in MODEL would fail or fall back on a target, and print the command that fixes it.

    Exits with 1 if something would fail. Nothing is written.
    """
    from gsurg.cli.stages import Spinner

    with Spinner(terminal) as spinner:
        from gsurg._api import make_job
        from gsurg.targets.check import check

        result = check(make_job(model, [], None, RunSettings.of(flags), target), target, spinner)
    _show(terminal, result)
    if not result["ok"] or (strict and result["findings"]):
        error = CheckError(
            f"{model} would {'fall back' if result['ok'] else 'not run as it is'} on {target}."
        )
        error.report = result | {"ok": False}
        raise error
    return result


def _show(terminal: Terminal, result: Document) -> None:
    from gsurg.surgery.run.closing import looked_up
    from gsurg.targets.findings import Place

    line = terminal.line
    line((result["model"], "bold"), f" on {result['target']}: {result['basis']}.")
    for note in result["notes"]:
        line((note, "yellow"))
    for finding in result["findings"]:
        count = f" x{finding['count']:,}" if finding["count"] > 1 else ""
        first, *rest = finding["reason"].split("\n")
        line()
        line(_SEVERITIES[finding["severity"]], "  ", (finding["subject"] + count, "bold"), f": {first}")
        for text in (*rest, *(f"at {Place(**place)}" for place in finding["places"][:_PLACES_SHOWN])):
            line((text, "dim"), indent=12)
        if finding["fix"]:
            lossy = ", which changes values" if finding["fix"] in result["lossy"] else ""
            line("fix: ", (finding["fix"], "cyan"), lossy, indent=12)
    line()
    if not result["findings"]:
        line(("Nothing fails or falls back.", "bold green"))
    elif result["ok"]:
        line(("Nothing fails.", "bold green"))
    if result["unfixed"]:
        line(f"No pass of gsurg's fixes {result['unfixed']} of the failures.")
    if result["command"]:
        line("Run: ", (result["command"], "bold"))
    if not result["ran"]:
        line((looked_up(result["target"]), "yellow"))
