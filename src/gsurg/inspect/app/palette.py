"""The palette: pick an edit or a pass, and type its options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from gsurg.inspect.app import look
from gsurg.inspect.app.edits import Edit, name_of
from gsurg.inspect.app.look import plain
from gsurg.inspect.text import printable
from gsurg.surgery.run.protocol import Pass


class Palette(ModalScreen[Edit | None]):
    """Words narrow the list. Text with a colon is a pass as `--pass` takes it."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss"),
        Binding("down", "move(1)"),
        Binding("up", "move(-1)"),
    ]

    def __init__(self, title: str, edits: Sequence[Edit], known: Sequence[Pass], warning: str) -> None:
        super().__init__()
        self._heading, self._edits, self._warning = title, edits, warning
        self._known = {each.name: each for each in known}
        self._shown: list[Edit] = []
        self._begun = edits[-1]
        """The edit whose text is being typed. A pass that is typed from nothing goes where the last one would."""
        self._input = Input(
            placeholder="words to find, or PASS:key=value", compact=True, select_on_focus=False
        )
        self._list, self._help = OptionList(compact=True), Static()
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = Content(printable(self._heading))
            box.border_subtitle = "Enter applies, Esc closes"
            if self._warning:
                yield Static(plain((self._warning, look.WARN)))
            yield from (self._input, self._list, self._help)

    def on_mount(self) -> None:
        self._update("")

    @on(Input.Changed)
    def _typed(self, event: Input.Changed) -> None:
        event.stop()
        self._update(event.value)

    @on(Input.Submitted)
    def _submitted(self, event: Input.Submitted) -> None:
        event.stop()
        if ":" in event.value:
            self.dismiss(replace(self._begun, text=event.value.strip().rstrip(":,")))
        elif self._shown:
            self._choose(self._shown[self._list.highlighted or 0])

    @on(OptionList.OptionSelected)
    def _clicked(self, event: OptionList.OptionSelected) -> None:
        self._choose(self._shown[event.option_index])

    def action_move(self, step: int) -> None:
        if self._shown:
            self._list.highlighted = ((self._list.highlighted or 0) + step) % len(self._shown)

    def _choose(self, edit: Edit) -> None:
        if edit.is_complete:
            self.dismiss(replace(edit, text=edit.text.rstrip(":")))
        else:
            self._begun, self._input.value = edit, edit.text
            self._input.cursor_position = len(edit.text)

    def _update(self, typed: str) -> None:
        is_spelling = ":" in typed
        self._list.display, self._help.display = not is_spelling, is_spelling
        if is_spelling:
            self._help.update(self._options(name_of(typed)))
            return
        words, self._begun = typed.lower().split(), self._edits[-1]
        found = [edit for edit in self._edits if all(w in f"{edit.text} {edit.title}".lower() for w in words)]
        # A pass whose whole name was typed comes first.
        self._shown = sorted(found, key=lambda edit: [name_of(edit.text)] != words)
        self._list.set_options(list(map(_line, self._shown)))
        self._list.highlighted = 0 if self._shown else None

    def _options(self, name: str) -> Group:
        if (declaration := self._known.get(name)) is None:
            return Group(plain(("No pass has this name. One from a file is FILE.py:NAME.", look.FAINT)))
        table = Table.grid(padding=(0, 2))
        for option in declaration.options:
            choices = f" One of {', '.join(map(str, option.choices))}." if option.choices else ""
            default = "" if option.default is None else f" Default: {str(option.default).lower()}."
            key = "" if option.kind is dict else option.name
            table.add_row(plain((key, look.ACCENT)), plain(option.help, (choices + default, look.FAINT)))
        return Group(plain(declaration.help), table)


def _line(edit: Edit) -> Text:
    if edit.text.endswith(":") and not edit.replaces:
        return plain((edit.text.removesuffix(":").ljust(14), look.ACCENT), edit.title)
    return plain(edit.title, (f"  {edit.text}", look.FAINT))
