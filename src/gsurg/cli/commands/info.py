"""`gsurg info`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.inspect.text import size

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal

# A table's rows fill one screen at most, and the module tree two.
_SHOWN = 24
_DEEPEST_TREE, _LONGEST_VALUE = 12, 80


@click.command(short_help="Describe a model.")
@click.argument("model")
@options.MODULE
@options.TRUST_REMOTE_CODE
@options.TRUST_PT2
@click.option(
    "--sample-rate", type=click.IntRange(min=1), metavar="HZ", help="To give times in milliseconds too."
)
@reporting
def info(
    terminal: Terminal,
    model: str,
    module: str | None,
    trust_remote_code: bool,
    trust_pt2: bool,
    sample_rate: int | None,
) -> Document:
    """Show MODEL's inputs, outputs, operators, modules and metadata, and its receptive field, look-ahead and stride.

    For a torch model (file.py:NAME, package.module:NAME, hf:REPO or a .pt2), show its module tree, with the
    places that use FFTs, complex numbers and randomness.
    """
    from gsurg._queries import describe_torch_model, names_torch_model

    if names_torch_model(model):
        facts = describe_torch_model(model, module, trust_remote_code)
        terminal.line((model, "bold"), f"  {facts['module_tree'][0]['parameters']:,} parameters")
        _tree(terminal, facts["module_tree"])
        return facts
    facts = _file(terminal, Path(model), trust_pt2)
    return facts | {
        "timing": _timing(terminal, Path(model), sample_rate) if facts["format"] == "onnx" else None
    }


def _timing(terminal: Terminal, model: Path, rate: int | None) -> Document | None:
    """This comes last, since it runs the model."""
    from gsurg.cli.stages import StagePrinter
    from gsurg.passes.stream.timing import timing

    with StagePrinter(terminal, []) as printer:
        printer.working("measuring the receptive field")
        found = timing(model, rate)
    if found is not None:
        terminal.line()
        terminal.line(("Along time", "bold"))
        for line in found.get("summary") or [found["problem"]]:
            terminal.line(line, indent=2)
    return found


def _tree(terminal: Terminal, modules: list[dict[str, Any]]) -> None:
    """Print the module tree to a depth that fits two screens, and further down to each marked module."""
    paths: list[list[str]] = [module["path"].split(".") if module["path"] else [] for module in modules]
    marked = [path for path, module in zip(paths, modules, strict=True) if module["uses"]]
    depth = max(
        d for d in range(_DEEPEST_TREE) if d <= 1 or sum(len(path) <= d for path in paths) <= 2 * _SHOWN
    )
    terminal.line()
    terminal.line(("Modules", "bold"))
    shown = 0
    for path, module in zip(paths, modules, strict=True):
        if len(path) <= depth or any(each[: len(path)] == path for each in marked):
            count = f", {module['parameters']:,} parameters" if module.get("parameters") else ""
            marks = "".join(f"  [{mark}: {place}]" for mark, place in module["uses"].items())
            name = (module["path"] or "(model)", "cyan")
            terminal.line(
                name, f"  {module['class']}", (count, "dim"), (marks, "yellow"), indent=2 + 2 * len(path)
            )
            shown += 1
    if shown < len(modules):
        terminal.line((f"and {len(modules) - shown:,} deeper ones; --json lists all", "dim"), indent=2)


def _file(terminal: Terminal, model: Path, trust_pt2: bool) -> Document:
    from gsurg.inspect.info import describe_model

    facts = describe_model(model, trust_pt2=trust_pt2)
    terminal.line((facts["model"], "bold"), f"  {facts['nodes']:,} nodes, {size(facts['bytes'])}")
    if facts["format"] == "onnx":
        opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
        producer = f", by {facts['producer']}" if facts["producer"] else ""
        terminal.line(f"IR version {facts['ir_version']}, opset {opsets}{producer}", indent=2)
    if facts["dims"]:
        terminal.line(
            ", ".join(f"{name}={low}..{high or ''}" for name, (low, high) in facts["dims"].items()), indent=2
        )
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
            (key, text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}...")
            for key, text in facts["metadata"].items()
        ],
    }
    for title, rows in tables.items():
        if rows:
            terminal.line()
            terminal.line((title, "bold"))
            terminal.columns(rows[:_SHOWN], style="cyan")
            if len(rows) > _SHOWN:
                terminal.line((f"and {len(rows) - _SHOWN} more; --json lists all", "dim"), indent=2)
    if facts["module_tree"]:
        _tree(terminal, facts["module_tree"])
    terminal.line()
    terminal.line(("Operators", "bold"))
    terminal.line(", ".join(f"{op} {count:,}" for op, count in facts["operators"].items()), indent=2)
    return facts


def _port(port: dict[str, Any]) -> tuple[str, str]:
    dims = "..." if port["shape"] is None else ", ".join("?" if d is None else str(d) for d in port["shape"])
    return port["name"], f"{port['type']}[{dims}]" + (", has a default" if port.get("has_default") else "")
