"""Reads TOML as editors really save it, and knows the line of each key and item."""

import codecs
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import InputError

Key = tuple[str | int, ...]
"""The way to a value, through tables and arrays."""

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*|[^\s"'#\[\]{}=,]+|\S|\n''',
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|.)")
_BACKSLASH = (
    "in double quotes a backslash starts an escape, so {} is not the path that it seems. "
    "Write it with / or in single quotes."
)
_TYPOGRAPHY = {
    r"^\s*```": "it is a Markdown fence, copied with the recipe. Delete it and the closing one.",
    "[\u201c\u201d\u201e\u2018\u2019]": "it has curly quotes, as a word processor writes them. Use \" or '.",
    r"=\s*(True|False|TRUE|FALSE)\b": "TOML spells true and false in lower case.",
    r"=\s*\d+,\d+\s*(#.*)?$": "it has a decimal comma. Use a point.",
    r"^\s*[\w-]+\s*=\s*[^\s\"'\[{\d+-](?!rue|alse)": "text needs quotes around it.",
    r"^\s*[\w-]+\s*:": "TOML has = between a key and its value.",
    r"\{[^}]*$": "a table in braces must stay on one line. For more room, write it as [jobs.NAME.KEY].",
}


@dataclass(frozen=True)
class Document:
    path: Path
    values: dict[str, Any]
    lines: dict[Key, int]
    notes: list[str]

    def error(self, key: Key, message: str) -> InputError:
        """At the line of the key, or else of what holds it."""
        line = next((self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), None)
        return InputError(f"{self.path}{f', line {line}' if line else ''}: {message}")


def read(path: Path) -> Document:
    try:
        text, notes = _decode(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"cannot read the recipe {path}: {error.strerror}. Check the path.") from error
    text = re.sub(r"\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a"))
    text = _plain_spaces(text)
    for line, token in _tokens(text):
        is_quoted = token[0] == '"' and not token.startswith('"""')
        if is_quoted and any(len(each) == 1 and each not in '\\"' for each in _ESCAPE.findall(token)):
            raise InputError(f"{path}, line {line}: {_BACKSLASH.format(token)}")
    try:
        values = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(_explain(path, text, str(error))) from None
    return Document(path, values, _Locator(text).lines, notes)


def _decode(data: bytes, path: Path) -> tuple[str, list[str]]:
    unmarked = "utf-16-be" if data[:1] == b"\0" else "utf-16-le" if data[1:2] == b"\0" else "utf-8"
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), unmarked)
    try:
        return data.decode(encoding), []
    except UnicodeDecodeError:
        if encoding != "utf-8" or b"\0" in data:
            raise InputError(f"{path} is not text. A recipe is a TOML file, best saved as UTF-8.") from None
    note = f"{path} is not UTF-8, so it was read as Windows-1252. If its accents come out wrong, save it as UTF-8."
    return data.decode("cp1252", "replace"), [note]


def _plain_spaces(text: str) -> str:
    """Text copied from a web page has no-break spaces between its words."""
    outside_strings = re.compile(f"({_TOKEN.pattern})|[^\\S\\n]", re.DOTALL)
    return outside_strings.sub(lambda found: found[1] or " ", text)


def _explain(path: Path, text: str, problem: str) -> str:
    at = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", problem)
    lines = text.rstrip("\n").split("\n")
    number = min(int(at[1]) if at and at[1] else len(lines), len(lines))
    line, problem = lines[number - 1], problem[: at.start()] if at else problem
    if re.search(r'"[^"]*\\"\s*(#.*)?$', line):
        cause = _BACKSLASH.format(line.partition("=")[2].strip())
    elif "overwrite" in problem or "twice" in problem:
        cause = "this key or table is given twice. Keep one."
    else:
        known = (cause for pattern, cause in _TYPOGRAPHY.items() if re.search(pattern, line))
        cause = next(known, f"it is not valid TOML: {problem[:1].lower()}{problem[1:]}.")
    return f"{path}, line {number}: {cause}\n  {line.strip()[:200]}"


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match[0] != "\n" and match[0][0] != "#":
            yield line, match[0]
        line += match[0].count("\n")


class _Locator:
    """Walks text that tomllib has accepted, since tomllib keeps no positions."""

    def __init__(self, text: str) -> None:
        self.lines: dict[Key, int] = {}
        self._ahead = list(_tokens(text))[::-1]
        table: Key = ()
        counts: dict[Key, int] = {}
        while self._ahead:
            if not self._take("["):
                self._value(self._key(table, "="))
                continue
            line, is_array = self._ahead[-1][0], self._take("[")
            table = self._key((), "]")
            if is_array and self._take("]"):
                counts[table] = counts.get(table, -1) + 1
                table = (*table, counts[table])
                self.lines[table] = line

    def _take(self, token: str) -> bool:
        return bool(self._ahead and self._ahead[-1][1] == token and self._ahead.pop())

    def _key(self, key: Key, end: str) -> Key:
        line, words = self._ahead[-1][0], []
        while not self._take(end):
            words.append(self._ahead.pop()[1])
        nested = tomllib.loads(f"{''.join(words)} = 0")
        while isinstance(nested, dict):
            ((name, nested),) = nested.items()
            key = (*key, name)
            self.lines.setdefault(key, line)
        return key

    def _value(self, key: Key) -> None:
        line = self._ahead[-1][0]
        self.lines.setdefault(key, line)
        if self._take("{"):
            while not self._take("}"):
                self._value(self._key(key, "="))
                self._take(",")
        elif self._take("["):
            index = 0
            while not self._take("]"):
                self._value((*key, index))
                index += self._take(",")
        else:  # a date with a time is two tokens
            while self._ahead and self._ahead[-1][0] == line and self._ahead[-1][1] not in ",]}":
                self._ahead.pop()
