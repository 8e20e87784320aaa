"""The pages that open over the inspector: the keys, and the report of a run."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from gsurg.inspect.app import look
from gsurg.inspect.app.look import plain
from gsurg.inspect.render.sections import Section

_MOST_ROWS = 200
HELP = [
    Section(
        "Find",
        rows=[
            ("e", "Blame: rank modules and nodes by what each alone does to the output"),
            ("d  D", "The first or next divergence; the previous one"),
            ("w", "The node with the most blame, or else with the largest own error"),
            ("o", "The first overflow, or else the least headroom in float16"),
            ("n  N", "The next change; the previous one"),
            ("/", "Search names, modules and rules; op:Conv asks for an operator"),
            ("c  v  Esc", "Only what changed; only what diverged; everything"),
        ],
    ),
    Section(
        "Edit",
        rows=[
            ("a", "Keep, cut, bypass, pin, fix a size, rename, or add any pass"),
            ("U", "Undo the last edit"),
            ("W  R", "Write the model; write the recipe that makes it again"),
        ],
    ),
    Section(
        "Move",
        rows=[
            ("j k  ↓ ↑", "Down and up; also PgDn, PgUp, g and G"),
            ("l h  → ←", "Unfold and fold; also Space, and Z and z for all"),
            ("p  u  1-9", "To the producer; to a user; along a numbered link"),
            ("b", "Back to where the last jump began"),
            ("Enter", "The detail pane in full; J and K scroll it"),
        ],
    ),
    Section(
        "Stages",
        rows=[
            ("]  [", "The next pass; the previous one; a click picks B"),
            ("}  {", "Move A alone; a right click picks A"),
            ("r", "What each pass noted and declined"),
            ("x", "Show the inner values of the next sample"),
        ],
    ),
    Section(
        "Copy and save",
        rows=[
            ("y", "Copy the command that cuts the model at this value"),
            ("s", "Save this value's audio as wav files"),
            ("q", "Quit"),
        ],
    ),
    Section(
        "Signs",
        rows=[
            ("+ - ~", "Added, removed, changed"),
            ("▲", "The node introduces error: it is wrong even on A's own tensors"),
            ("·", "The node inherits its error from an earlier node"),
            ("vs prev", "A stage's lowest SNR over outputs and samples, against the one before"),
            ("orig", "The same against the first stage"),
            ("SNR", "B's value against A's; for a module, its worst value"),
            ("alone", "The output's SNR when only this part is as B has it"),
            ("time", "The share of B's run on one CPU thread, on the largest sample"),
            ("bytes", "B's weights"),
            ("fp16", "How many times larger the value could be in float16"),
        ],
    ),
]


class Page(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,question_mark,r", "dismiss"),
        Binding("j", "scroll(1)"),
        Binding("k", "scroll(-1)"),
    ]

    def __init__(self, title: str, sections: Sequence[Section]) -> None:
        super().__init__()
        self._heading, self._sections = title, sections

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = self._heading, "Esc closes"
            yield Static(Group(*self._parts()))

    def action_scroll(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)

    def _parts(self) -> Iterator[RenderableType]:
        for index, section in enumerate(self._sections):
            if index:
                yield Text()
            yield plain((section.title, look.MODULE))
            yield from map(plain, section.lines)
            rows, more = section.shown(_MOST_ROWS)
            table = Table.grid(padding=(0, 2))
            table.add_column(min_width=9, max_width=40, overflow="fold")
            if section.header and rows:
                table.add_row(*(plain((cell, look.FAINT)) for cell in section.header))
            for first, *rest in rows:
                table.add_row(plain((first, look.ACCENT)), *map(plain, rest))
            yield table
            if more:
                yield plain((more, look.FAINT))
