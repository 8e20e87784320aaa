"""Sections as GitHub's Markdown."""

from collections.abc import Iterable, Sequence

from gsurg.inspect.render.sections import Section
from gsurg.inspect.text import as_markdown

_MOST_ROWS = 30


def render(title: str, sections: Iterable[Section]) -> str:
    parts = [f"# {as_markdown(title)}"]
    for section in sections:
        parts += [f"## {as_markdown(section.title)}", *map(as_markdown, section.lines)]
        rows, more = section.shown(_MOST_ROWS)
        if rows:
            parts.append(
                "\n".join([_row(section.header), "|---" * len(section.header) + "|", *map(_row, rows)])
            )
        parts += [more] * bool(more)
    return "\n\n".join(parts) + "\n"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(as_markdown, cells))} |"
