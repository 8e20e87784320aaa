"""What every command shares: `--json`, `--debug`, and how an error becomes an exit code."""

import faulthandler
import functools
import json
import logging
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

import click

from gsurg.surgery.errors import Error, brief
from gsurg.surgery.run.collector import seldom_collecting, skip_collection_at_exit
from gsurg.surgery.run.damage import blamed_on

Document = dict[str, Any]


def reporting(function: Callable[..., Document]) -> Callable[..., None]:
    """The command gets a Terminal to print on, and returns what `--json` prints. A false `ok` in that exits 1."""

    @click.option(
        "--json", "as_json", is_flag=True, help="Print one JSON object on stdout, and nothing else."
    )
    @click.option("--debug", is_flag=True, help="Show tracebacks and the libraries' warnings.")
    @functools.wraps(function)
    def command(as_json: bool, debug: bool, **arguments: Any) -> None:
        from gsurg.cli.terminal import Terminal

        debug = debug or click.get_current_context().find_root().params["debug"]
        terminal = Terminal(sys.stderr if as_json else sys.stdout)

        def fail(message: str, code: int, report: Document | None = None) -> NoReturn:
            if debug:
                terminal.traceback()
            terminal.error(message)
            if as_json:
                click.echo(
                    json.dumps(report or {"ok": False, "error": {"message": message, "exit_code": code}})
                )
            sys.exit(code)

        try:
            # A user's pass may print, and stdout is for the report.
            with _tidy_process(debug), redirect_stdout(sys.stderr), blamed_on(_models(arguments)):
                document = function(terminal, **arguments)
        except Error as error:
            fail(str(error), error.exit_code, error.report)
        except KeyboardInterrupt:
            fail("interrupted.", 130)
        except MemoryError:
            fail("out of memory. Try smaller --inputs or --dim sizes, or --no-verify.", 1)
        except OSError as error:
            fail(f"cannot read or write {error.filename or 'a file'}: {error.strerror or error}.", 2)
        except Exception as error:
            fail(f"{type(error).__name__}: {brief(error)}. This is a fault in gsurg; --debug shows where.", 1)
        if as_json:
            click.echo(json.dumps(document))
        if document.get("ok") is False:
            sys.exit(1)

    return command


def _models(arguments: dict[str, Any]) -> Iterator[Any]:
    """What the command was given by position."""
    for parameter in click.get_current_context().command.params:
        if isinstance(parameter, click.Argument) and (given := arguments.get(parameter.name or "")):
            yield from given if isinstance(given, tuple) else [given]


@contextmanager
def _tidy_process(debug: bool) -> Iterator[None]:
    """Quiets the libraries, and lets a polite kill clean up as Ctrl-C does."""
    skip_collection_at_exit()
    previous = signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGINT))
    if debug:
        faulthandler.enable(sys.__stderr__ or 2)
    logging.disable(logging.NOTSET if debug else logging.ERROR)
    try:
        with warnings.catch_warnings(action="default" if debug else "ignore"), seldom_collecting():
            yield
    finally:
        logging.disable(logging.NOTSET)
        signal.signal(signal.SIGTERM, previous)
