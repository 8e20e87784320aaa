"""The command line: it parses arguments, calls the rest of gsurg, and prints.

May import any other package. A command imports the heavy ones only when it runs, so that `--help` stays quick.
"""

import atexit
import importlib
import os
import pkgutil
from typing import Any

import click

import gsurg
from gsurg.cli import commands
from gsurg.cli.guard import continue_in_child
from gsurg.surgery.run.collector import skip_last_collection

_COMMANDS = [
    getattr(importlib.import_module(f"{commands.__name__}.{module.name}"), module.name)
    for module in pkgutil.iter_modules(commands.__path__)
]


class _Program(click.Group):
    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        """Run a command. A call with no arguments comes from the console script, and gets the crash guard."""
        if not arguments and not settings:
            # onnxruntime would otherwise report on each model to its makers, and keep an id in the home folder.
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
            continue_in_child()
            atexit.register(skip_last_collection)
        return super().__call__(*arguments, **settings)


@click.group(cls=_Program, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(gsurg.__version__, prog_name="gsurg")
@click.option("--debug", is_flag=True, help="Show tracebacks and the libraries' warnings.")
def main(debug: bool) -> None:
    """Verified graph surgery for speech and audio models.

    Exits with 0 when every check held, 1 when the answer is no, and 2 for bad usage or bad input.
    """
