"""What the keys that edit do: they open the palette, work in the background, and tell how it went."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from gsurg.inspect.app import edits, pages, status
from gsurg.inspect.app.history import Draft, History, Revision, Working
from gsurg.inspect.app.palette import Palette
from gsurg.inspect.remote import Cancelled
from gsurg.inspect.render.sections import Section
from gsurg.surgery.errors import Error
from gsurg.surgery.shell import command_line

if TYPE_CHECKING:
    from gsurg.inspect.app.inspector import Inspector

_T = TypeVar("_T")


class Editor:
    def __init__(self, app: "Inspector", open_draft: Callable[[], Draft]) -> None:
        self._app, self._open_draft = app, open_draft
        self._history: History | None = None
        self._has_warned = False
        self.busy_with: str | None = None
        """The edit or the writing that is under way."""

    def edit(self) -> None:
        if (history := self._ready()) is None:
            return
        app, passes, known = self._app, history.now.passes, history.draft.known_passes
        place = history.place_after(app.view.b)
        offered = edits.offered(passes, place, known, app.nodes.selected, app.data.signatures.get(app.view.b))

        def adopt(revision: Revision) -> None:
            app.workers.cancel_group(app, "default")
            app.toast(history.adopt(revision))
            self._show(revision)

        def begin(edit: edits.Edit | None) -> None:
            if edit is not None:
                self._in_background(
                    f"trying {edit.text or 'the chain'}", partial(history.attempt, edit), adopt
                )

        title = f"Edit the chain after {edits.name_of(passes[place - 1]) if place else 'the model'}"
        app.push_screen(Palette(title, offered, known, history.foreign_code()), begin)

    def undo(self) -> None:
        if history := self._ready():
            is_undone = history.undo()
            self._show(history.now)
            self._app.toast("Undone." if is_undone else "There is no edit to undo.")

    def write_model(self) -> None:
        if history := self._ready():
            self._in_background("writing the model", history.write_model, self._app.toast)

    def write_recipe(self) -> None:
        if history := self._ready():
            try:
                path = history.write_recipe()
            except Error as error:
                self._app.toast(str(error))
            else:
                self._app.toast(f"Wrote {path}. Run it with: {command_line(['gsurg', 'run', str(path)])}")

    def may_quit(self) -> bool:
        """Warn once of edits that would be lost."""
        if self._has_warned or self._history is None or (self._history.is_saved and not self.busy_with):
            return True
        self._has_warned = True
        self._app.toast("The edits are not saved. W writes the model, R the recipe, and q again quits.")
        return False

    def close(self) -> None:
        if self._history is not None:
            self._history.draft.close()

    def _ready(self) -> History | None:
        """Return the history if an edit can start now, and otherwise say why not."""
        app = self._app
        if self.busy_with is not None:
            app.toast(f"Still {self.busy_with}.")
            return None
        try:
            self._history = self._history or History(self._open_draft(), app.data, app.view)
        except Error as error:
            app.toast(f"Cannot edit: {error}")
            return None
        self._history.now.view = app.view
        return self._history

    def _show(self, revision: Revision) -> None:
        self._has_warned = False
        self._app.show_stages(revision.data, revision.view)

    def _in_background(self, what: str, task: Callable[[Working], _T], then: Callable[[_T], None]) -> None:
        app = self._app

        def working(step: str) -> None:
            app.call_later(app.status_line.update, status.busy(what, step), layout=False)

        def finish(show: Callable[[], object]) -> None:
            self.busy_with = None
            app.show_verdict()
            show()

        def run() -> None:
            try:
                app.call_later(finish, partial(then, task(working)))
            except Error as error:
                page = pages.Page("Nothing was changed", [Section(what, str(error).splitlines())])
                app.call_later(finish, lambda: app.push_screen(page))
            except Cancelled:
                return

        self.busy_with = what
        working("starting")
        app.run_worker(run, group="editing", thread=True)
