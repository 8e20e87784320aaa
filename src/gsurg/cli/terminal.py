"""Prints text that may come from a model: never as markup, never with control codes, in any encoding."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

Piece = str | tuple[str, str]
"""Text, or text with a style."""


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self.out = Console(file=stream, markup=False, highlight=False, emoji=False)
        self.err = (
            self.out
            if stream is sys.stderr
            else Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
        )

    def line(self, *pieces: Piece, indent: int = 0) -> None:
        """Wraps under its own indent on a terminal, and stays one line when piped."""
        text = self.text(*pieces)
        if self.out.is_terminal and indent:
            self.out.print(Padding(text, (0, 0, 0, indent), expand=False))
        else:
            self.out.print(Text(" " * indent) + text, soft_wrap=True)

    def columns(self, rows: Iterable[Sequence[str]], style: str = "bold") -> None:
        """Indented and aligned, with the first column in `style`."""
        rows = [[self.text(cell).plain for cell in row] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            padded = [
                cell + " " * (width - cell_len(cell) + 2)
                for cell, width in zip(row[:-1], widths, strict=False)
            ]
            self.line((padded[0], style), *padded[1:], row[-1], indent=2)

    def error(self, message: str) -> None:
        first, *rest = message.split("\n")
        self.err.print(self.text(("error: ", "bold red"), first), soft_wrap=True)
        for line in rest:
            self.err.print(self.text(line), soft_wrap=True)

    def traceback(self) -> None:
        import traceback

        for line in traceback.format_exc().splitlines():
            self.err.print(self.text(line), soft_wrap=True)

    def text(self, *pieces: Piece) -> Text:
        styled = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
        return Text.assemble(*((self._plain(text), style) for text, style in styled))

    def _plain(self, text: str) -> str:
        if not text.isprintable():
            text = "".join(ascii(c)[1:-1] if unicodedata.category(c)[0] == "C" else c for c in text)
        for console in (self.out, self.err):
            text = text.encode(console.encoding, "backslashreplace").decode(console.encoding)
        return text


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"
