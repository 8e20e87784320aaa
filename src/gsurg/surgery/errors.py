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
    """A pass raised an exception that was not meant for the user."""


class RunError(CheckError):
    """A runtime refused a model, or failed on a sample."""


def suggest(name: str, known: Iterable[str], limit: int = 8) -> str:
    """The sentence that follows "unknown X": the nearest names, or else what there is."""
    names = list(known)
    if near := difflib.get_close_matches(name, names, n=3):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    if not names:
        return "There are none."
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return f"Choose from {', '.join(map(repr, names[:limit]))}{more}."


def brief(error: BaseException, limit: int = 300) -> str:
    """A library's error on one line."""
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return text if len(text) <= limit else f"{text[: limit // 3]} ... {text[-(limit * 2 // 3) :]}"
