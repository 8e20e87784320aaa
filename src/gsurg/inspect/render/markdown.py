"""Writes sections as GitHub's Markdown."""

from collections.abc import Iterable, Sequence

from gsurg.inspect.render.sections import Section
from gsurg.inspect.text import as_markdown

_MOST_ROWS = 30
"""Keeps a report short enough to read as a comment on a pull request."""


def render(title: str, sections: Iterable[Section]) -> str:
    parts = [f"# {as_markdown(title)}"]
    for section in sections:
        parts += [f"## {as_markdown(section.title)}", *map(as_markdown, section.lines)]
        rows, more = section.shown(_MOST_ROWS)
        if rows:
            rule = "|---" * len(section.header) + "|"
            parts.append("\n".join([_row(section.header), rule, *map(_row, rows)]))
        if more:
            parts.append(more)
    return "\n\n".join(parts) + "\n"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(as_markdown, cells))} |"
