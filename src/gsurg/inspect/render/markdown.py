"""Sections as GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from gsurg.inspect.render.sections import Section
from gsurg.inspect.text import printable

_MOST_ROWS = 30
_ACTIVE = re.compile(r"[\\`*_\[\]<>|&~$@#!]|(?<=\w):(?=\S)|:(?=\w)|(?<=www)\.|^[-+=]|(?<=^\d)\.")


def render(title: str, sections: Iterable[Section]) -> str:
    parts = [f"# {escape(title)}"]
    for section in sections:
        parts += [f"## {escape(section.title)}", *map(escape, section.lines)]
        rows, more = section.shown(_MOST_ROWS)
        if rows:
            parts.append(
                "\n".join([_row(section.header), "|---" * len(section.header) + "|", *map(_row, rows)])
            )
        parts += [more] * bool(more)
    return "\n\n".join(parts) + "\n"


def escape(text: str) -> str:
    """So that a name is neither markup nor HTML, nor a link, an emoji or a mention."""
    return _ACTIVE.sub(
        lambda found: {"<": "&lt;", ">": "&gt;", "&": "&amp;"}.get(found[0], f"\\{found[0]}"), printable(text)
    )


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(escape, cells))} |"
