"""What every command shares: `--json`, `--debug`, and how an error becomes an exit code."""

import functools
import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

from gsurg.surgery.errors import Error, explain, failure_report
from gsurg.surgery.run.collector import seldom_collecting
from gsurg.surgery.run.damage import blamed_on
from gsurg.surgery.run.quiet import quiet_libraries

Document = dict[str, Any]


def reporting(function: Callable[..., Document]) -> Callable[..., None]:
    """Wrap a command that takes a Terminal to print on, and returns what `--json` prints.

    An exception becomes a message and an exit code. A false `ok` in the returned document exits with 1.
    """

    @click.option(
        "--json", "as_json", is_flag=True, help="Print one JSON object on stdout, and nothing else."
    )
    @click.option("--debug", is_flag=True, help="Show tracebacks and the libraries' warnings.")
    @functools.wraps(function)
    def command(as_json: bool, debug: bool, **arguments: Any) -> None:
        from gsurg.cli.terminal import Terminal

        debug = debug or click.get_current_context().find_root().params["debug"]
        terminal = Terminal(sys.stderr if as_json else sys.stdout)

        try:
            # A user's pass may print, and stdout is for the report.
            with _tidy_process(debug), redirect_stdout(sys.stderr), blamed_on(_models(arguments)):
                document = function(terminal, **arguments)
        except (Exception, KeyboardInterrupt) as error:
            message, code = explain(error)
            if debug:
                terminal.traceback()
            terminal.error(message)
            if as_json:
                report = error.report if isinstance(error, Error) else None
                click.echo(json.dumps(report or failure_report(message, code)))
            sys.exit(code)
        if as_json:
            click.echo(json.dumps(document))
        if document.get("ok") is False:
            sys.exit(1)

    return command


def _models(arguments: dict[str, Any]) -> Iterator[Any]:
    """Yield the command's positional arguments, which are the models that a crash may be blamed on."""
    for parameter in click.get_current_context().command.params:
        if isinstance(parameter, click.Argument) and (given := arguments.get(parameter.name or "")):
            yield from given if isinstance(given, tuple) else [given]


@contextmanager
def _tidy_process(debug: bool) -> Iterator[None]:
    """Quiet the libraries, and let SIGTERM clean up as Ctrl-C does."""
    previous = signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGINT))
    try:
        with quiet_libraries(debug=debug), seldom_collecting():
            yield
    finally:
        signal.signal(signal.SIGTERM, previous)
