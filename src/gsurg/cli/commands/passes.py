"""`gsurg passes`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from gsurg.cli.command import Document, reporting

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal


@click.command(short_help="List the passes, or describe one.")
@click.argument("name", required=False)
@reporting
def passes(terminal: Terminal, name: str | None) -> Document:
    """List the passes, or show the options and the promise of the one called NAME."""
    from gsurg import catalog
    from gsurg.catalog import reference

    if name is None:
        declarations, broken = catalog.everything()
        terminal.columns((declaration.name, declaration.help) for declaration in declarations)
        for message in broken:
            terminal.line((message, "yellow"))
        terminal.line()
        terminal.line(
            ("`gsurg passes NAME` shows a pass's options. `--pass file.py:function` runs your own.", "dim")
        )
        return {"passes": [reference.to_json(declaration) for declaration in declarations], "broken": broken}

    declaration = catalog.find(name)
    terminal.line((declaration.name, "bold"), f"  {declaration.help}")
    terminal.line(reference.contract(declaration), indent=2)
    if declaration.options:
        terminal.line()
        terminal.columns(
            (reference.usage(option), reference.explain(option)) for option in declaration.options
        )
    return reference.to_json(declaration)
