"""`gsurg info`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli.command import Document, reporting

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal

_SHOWN = 24


@click.command(short_help="Describe a model.")
@click.argument("model", type=click.Path(path_type=Path, readable=False))
@reporting
def info(terminal: Terminal, model: Path) -> Document:
    """Show MODEL's inputs, outputs, operators, modules and metadata."""
    from gsurg.cli.terminal import size
    from gsurg.inspect.info import describe_model

    facts = describe_model(model)
    opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
    producer = f", by {facts['producer']}" if facts["producer"] else ""
    terminal.line((facts["model"], "bold"), f"  {facts['nodes']:,} nodes, {size(facts['bytes'])}")
    terminal.line(f"IR version {facts['ir_version']}, opset {opsets}{producer}", indent=2)
    for title in ("data_files", "host_steps"):
        if facts[title]:
            terminal.line(f"{title.replace('_', ' ')}: {', '.join(facts[title])}", indent=2)
    for note in facts["notes"]:
        terminal.line((note, "yellow"), indent=2)

    tables = {
        "Inputs": [_port(port) for port in facts["inputs"]],
        "Outputs": [_port(port) for port in facts["outputs"]],
        "Nodes by module": [(path, f"{count:,}") for path, count in facts["modules"].items()],
        "Metadata": [
            (key, text if len(text) <= 80 else f"{text[:77]}...") for key, text in facts["metadata"].items()
        ],
    }
    for title, rows in tables.items():
        if rows:
            terminal.line()
            terminal.line((title, "bold"))
            terminal.columns(rows[:_SHOWN], style="cyan")
            if len(rows) > _SHOWN:
                terminal.line((f"and {len(rows) - _SHOWN} more; --json lists all", "dim"), indent=2)
    terminal.line()
    terminal.line(("Operators", "bold"))
    terminal.line(", ".join(f"{op} {count:,}" for op, count in facts["operators"].items()), indent=2)
    return facts


def _port(port: dict[str, Any]) -> tuple[str, str]:
    dims = "..." if port["shape"] is None else ", ".join("?" if d is None else str(d) for d in port["shape"])
    return port["name"], f"{port['type']}[{dims}]" + (", has a default" if port.get("has_default") else "")
