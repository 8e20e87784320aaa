"""The command line: parse, call, print. Commands import what they need when they run."""

import importlib
import pkgutil

import click

import gsurg
from gsurg.cli import commands

_COMMANDS = [
    getattr(importlib.import_module(f"{commands.__name__}.{module.name}"), module.name)
    for module in pkgutil.iter_modules(commands.__path__)
]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(gsurg.__version__, prog_name="gsurg")
@click.option("--debug", is_flag=True, help="Show tracebacks and the libraries' warnings.")
def main(debug: bool) -> None:
    """Verified graph surgery for speech and audio models.

    Exits with 0 when every check held, 1 when the answer is no, and 2 for bad usage or bad input.
    """
