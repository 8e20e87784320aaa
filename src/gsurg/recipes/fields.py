"""Takes typed values out of a recipe's tables. Each mistake is reported with its line."""

import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gsurg.recipes.text import Document, Key
from gsurg.surgery.errors import InputError, suggest

_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "a table"}
_FLAG = re.compile(r"(?<![\w`-])(?:--([a-z][a-z0-9-]+)|-o)\b")
_KEYS_OF_FLAGS = {None: "output", "dim": "dims", "output-name": "output_names", "pass": "passes"}


class Table:
    def __init__(self, document: Document, key: Key, values: dict[str, Any]) -> None:
        self._document, self._key, self.values = document, key, values

    def error(self, message: str, *below: str | int) -> InputError:
        return self._document.error((*self._key, *below), message)

    @contextmanager
    def blaming(self, *below: str | int) -> Iterator[None]:
        """Gives an error from elsewhere in gsurg this place."""
        try:
            yield
        except InputError as error:
            raise self.error(in_recipe_terms(str(error)), *below) from error

    def only(self, known: Collection[str], what: str) -> None:
        for name in self.values:
            if name not in known:
                raise self.error(
                    f"{what} has no key {name!r}. {suggest(name.lower(), known, limit=20)}", name
                )

    def get(self, name: str, kind: type, default: Any = None) -> Any:
        value = self.values.get(name)
        return default if value is None else self._checked(value, kind, name)

    def table(self, name: str) -> "Table":
        return Table(self._document, (*self._key, name), self.get(name, dict, {}))

    def items(self, name: str) -> list[Any]:
        """One item may stand for a list of it."""
        value = self.values.get(name, [])
        return value if isinstance(value, list) else [value]

    def texts(self, name: str) -> list[str]:
        return [self._checked(each, str, name, index) for index, each in enumerate(self.items(name))]

    def path(self, name: str) -> Path | None:
        return None if name not in self.values else self.as_path(self.get(name, str), name)

    def paths(self, name: str) -> list[Path]:
        return [self.as_path(text, name, index) for index, text in enumerate(self.texts(name))]

    def as_path(self, text: str, *below: str | int) -> Path:
        """Either slash will do on any system, and so will either of Unicode's spellings of an accent."""
        if not text.strip() or "\0" in text:
            raise self.error(f"{below[0]} is no path. Name a file.", *below)
        if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]|\\\\", text):
            raise self.error(
                f"{text} is a path of a Windows machine. Give one relative to the recipe.", *below
            )
        try:
            os.fsencode(text)
        except UnicodeEncodeError:
            raise self.error(f"this locale cannot spell the path {text}. Set PYTHONUTF8=1.", *below) from None
        text = os.path.expanduser(text.strip().replace("\\", "/"))  # noqa: PTH111
        spellings = [Path(each) for each in (text, *(unicodedata.normalize(f, text) for f in ("NFC", "NFD")))]
        folder = self._document.path.parent
        return next((each for each in spellings if os.path.lexists(folder / each)), spellings[0])

    def _checked(self, value: Any, kind: type, *below: str | int) -> Any:
        if type(value) in (int, float) and math.isfinite(value) if kind is float else type(value) is kind:
            return value
        found = "a list" if isinstance(value, list) else "a table" if isinstance(value, dict) else repr(value)
        hint = " Leave out the quotes." if isinstance(value, str) and kind in (bool, int, float) else ""
        raise self.error(f"{below[0]} takes {_KIND_NAMES[kind]}, not {found}.{hint}", *below)


def in_recipe_terms(message: str) -> str:
    """The rest of gsurg names command-line flags, for which a recipe has keys. Commands stay as they are."""

    def key(flag: re.Match[str]) -> str:
        if flag[1] == "debug" or "gsurg " in message[: flag.start()].rpartition("\n")[2].rpartition(". ")[2]:
            return flag[0]
        name = _KEYS_OF_FLAGS.get(flag[1]) or flag[1].replace("-", "_")
        return "`verify = false`" if name == "no_verify" else f"`{name}`"

    return _FLAG.sub(key, message)
