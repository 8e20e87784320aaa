"""Reads a TOML file as editors really save it, and finds the line of a key for an error message."""

import math
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import charset_normalizer
import tree_sitter
import tree_sitter_toml

from gsurg.recipes.recipe import in_recipe_terms
from gsurg.surgery.errors import InputError

Key = tuple[str | int, ...]
"""The way to a value, through tables and arrays."""

# In order of preference. Latin-1 is Windows-1252 for a file that holds one of the five bytes which that lacks.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
_STRING_OR_COMMENT = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*'''
_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|.)")
_BACKSLASH = (
    "in double quotes a backslash starts an escape, so {} is not the path that it seems. "
    "Write it with / or in single quotes."
)
_USUAL_MISTAKES = {
    r"^\s*```": "it is a Markdown fence, copied with the recipe. Delete it and the closing one.",
    "[\u201c\u201d\u201e\u2018\u2019]": "it has curly quotes, as a word processor writes them. Use \" or '.",
    r"=\s*(True|False|TRUE|FALSE)\b": "TOML spells true and false in lower case.",
    r"=\s*\d+,\d+\s*(#.*)?$": "it has a decimal comma. Use a point.",
    r"^\s*[\w-]+\s*=\s*[^\s\"'\[{\d+-](?!rue|alse)": "text needs quotes around it.",
    r"^\s*[\w-]+\s*:": "TOML has = between a key and its value.",
    r"\{[^}]*$": "a table in braces must stay on one line. For more room, write it as [jobs.NAME.KEY].",
}


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str
    values: dict[str, Any]
    notes: list[str]

    @cached_property
    def lines(self) -> dict[Key, int]:
        """The line on which each key or item first appears."""
        parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_toml.language()))
        lines: dict[Key, int] = {}
        _locate(parser.parse(self.text.encode()).root_node, (), lines)
        return lines

    def error(self, message: str, *key: str | int) -> InputError:
        """Make an error that names the line of `key`, or else that of the table which should hold it."""
        line = next((self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), None)
        return InputError(f"{self.path}{f', line {line}' if line else ''}: {message}")

    @contextmanager
    def blaming(self, *key: str | int) -> Iterator[None]:
        """Give the line of `key` to an InputError from elsewhere in gsurg."""
        try:
            yield
        except InputError as error:
            raise self.error(in_recipe_terms(str(error)), *key) from error


def read(path: Path) -> TomlFile:
    """Read a TOML file. Raises InputError with the line and the likely cause."""
    try:
        text, notes = _decode(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"cannot read the recipe {path}: {error.strerror}. Check the path.") from error
    text = re.sub(r"\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a"))
    # Text that was copied from a web page has no-break spaces between its words.
    text = re.sub(f"(?s)({_STRING_OR_COMMENT})|[^\\S\\n]", lambda found: found[1] or " ", text)
    for found in re.finditer(f"(?s){_STRING_OR_COMMENT}", text):
        is_quoted = found[0][0] == '"' and not found[0].startswith('"""')
        if is_quoted and any(len(each) == 1 and each not in '\\"' for each in _ESCAPE.findall(found[0])):
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(f"{path}, line {line}: {_BACKSLASH.format(found[0])}")
    try:
        return TomlFile(path, text, tomllib.loads(text), notes)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(_explain(path, text, str(error))) from None


def _decode(data: bytes, path: Path) -> tuple[str, list[str]]:
    # A recipe is too short for the library's statistics, which take some UTF-8 for Windows-1252. So it only
    # lists the possible readings, and the first that holds the word which every recipe has is taken.
    readings = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    ranked = (
        ("jobs" not in str(each), _ENCODINGS.index(name), name, str(each))
        for each in readings
        for name in each.could_be_from_charset
    )
    *_, encoding, text = min(ranked)
    if "\0" in text or (b"\0" in data and "=" not in text):
        raise InputError(f"{path} is not text. A recipe is a TOML file, best saved as UTF-8.")
    note = f"{path} is not UTF-8, so it was read as Windows-1252. If its accents come out wrong, save it as UTF-8."
    return text, [] if encoding.startswith("utf") else [note]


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
        known = (cause for pattern, cause in _USUAL_MISTAKES.items() if re.search(pattern, line))
        cause = next(known, f"it is not valid TOML: {problem[:1].lower()}{problem[1:]}.")
    return f"{path}, line {number}: {cause}\n  {line.strip()[:200]}"


def _locate(node: tree_sitter.Node, key: Key, lines: dict[Key, int]) -> None:
    """Add to `lines` the keys and items in `node`, which is part of the value at `key`."""
    children, line = [each for each in node.named_children if each.type != "comment"], node.start_point[0] + 1
    if node.type in ("pair", "table", "table_array_element"):
        nested = tomllib.loads(f"{(children.pop(0).text or b'').decode()} = 0")  # a dotted or quoted key
        while isinstance(nested, dict):
            ((name, nested),) = nested.items()
            lines.setdefault(key := (*key, name), line)
    if node.type == "table_array_element":
        key = (*key, sum(known[:-1] == key for known in lines))
    lines.setdefault(key, line)
    for index, child in enumerate(children):
        _locate(child, (*key, index) if node.type == "array" else key, lines)
