"""Errors whose message is meant for the user. Each names the cause and the next step."""

import difflib
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base of gsurg's errors. `report` is set once a run has started."""

    exit_code = 1
    report: dict[str, Any] | None = None


class InputError(Error):
    """Bad usage or bad input."""

    exit_code = 2


class CheckError(Error):
    """The input was fine, but the answer is no: a check failed, or there was nothing to remove."""


class Crash(CheckError):
    """A pass or a worker raised an exception that was not meant for the user."""


class RunError(CheckError):
    """A runtime refused a model, or failed on a sample."""


def explain(error: BaseException) -> tuple[str, int]:
    """Return the message for the user and the exit code, for any exception that ends a command or a job."""
    if isinstance(error, Error):
        return str(error), error.exit_code
    if isinstance(error, KeyboardInterrupt):
        return "interrupted.", 130
    if isinstance(error, MemoryError):
        return "out of memory. Try smaller --inputs or --dim sizes, or --no-verify.", 1
    if isinstance(error, OSError):
        where, cause = error.filename or "a file", error.strerror or error
        return f"cannot read or write {where}: {cause}. Check its permissions and the free space.", 2
    return f"{type(error).__name__}: {brief(error)}. This is a fault in gsurg; --debug shows where.", 1


def failure_report(message: str, exit_code: int) -> dict[str, Any]:
    """Build what `--json` prints for a failure, or the part of a run's report that tells of it."""
    return {"ok": False, "error": {"message": message, "exit_code": exit_code}}


def suggest(name: str, known: Iterable[str], limit: int = 8) -> str:
    """Write the sentence that follows "there is no X": the nearest known names, or else a list of them."""
    names = list(known)
    if near := difflib.get_close_matches(name, names, n=3):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    if not names:
        return "There are none."
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return f"Choose from {', '.join(map(repr, names[:limit]))}{more}."


def brief(error: BaseException, limit: int = 300) -> str:
    """Put a library's error on one line of about `limit` characters, keeping its start and its end."""
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return text if len(text) <= limit else f"{text[: limit // 3]} ... {text[-(limit * 2 // 3) :]}"
