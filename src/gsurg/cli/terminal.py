"""Prints text that may come from a model: never as markup, never with control codes, in any encoding."""

import os
import sys
import traceback
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from gsurg.inspect.text import printable

Piece = str | tuple[str, str]
"""Text, or text with a style."""


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Discard further output and go on, so that `gsurg apply ... | head` still writes its model."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self.out = _Console(file=stream, markup=False, highlight=False, emoji=False)
        self.err = (
            self.out
            if stream is sys.stderr
            else _Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
        )

    def line(self, *pieces: Piece, indent: int = 0) -> None:
        """Print a line. On a terminal it wraps under its own indent; in a pipe it stays one line."""
        text = self.text(*pieces)
        if self.out.is_terminal and indent:
            self.out.print(Padding(text, (0, 0, 0, indent), expand=False))
        else:
            self.out.print(Text(" " * indent) + text, soft_wrap=True)

    def columns(self, rows: Iterable[Sequence[str]], style: str = "bold", header: Sequence[str] = ()) -> None:
        """Print an indented table, with its first column in `style`."""
        rows = [[self.text(cell).plain for cell in row] for row in ([header, *rows] if header else rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for index, row in enumerate(rows):
            padded = [
                cell + " " * (width - cell_len(cell) + 2)
                for cell, width in zip(row[:-1], widths, strict=False)
            ]
            if header and not index:
                self.line(("".join(padded) + row[-1], "dim"), indent=2)
            else:
                self.line((padded[0], style), *padded[1:], row[-1], indent=2)

    def error(self, message: str) -> None:
        first, *rest = message.split("\n")
        self.err.print(self.text(("error: ", "bold red"), first), soft_wrap=True)
        for line in rest:
            self.err.print(self.text(line), soft_wrap=True)

    def traceback(self) -> None:
        for line in traceback.format_exc().splitlines():
            self.err.print(self.text(line), soft_wrap=True)

    def text(self, *pieces: Piece) -> Text:
        styled = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
        return Text.assemble(*((self._plain(text), style) for text, style in styled))

    def _plain(self, text: str) -> str:
        text = printable(text)
        for console in (self.out, self.err):
            text = text.encode(console.encoding, "backslashreplace").decode(console.encoding)
        return text
