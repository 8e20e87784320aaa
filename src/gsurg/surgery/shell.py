"""Writes commands that a user can paste into their shell."""

import re
import shlex
import sys
from collections.abc import Iterable


def quoted(word: str) -> str:
    """Quote a word for a POSIX shell, or on Windows in the way that cmd and PowerShell share."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w\\/:.=+-]+", word):
        return word
    # A backslash counts as an escape only in front of a quote.
    return '"' + re.sub(r'(\\*)("|$)', lambda found: found[1] * 2 + found[2] * 2, word) + '"'


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(quoted, words))
