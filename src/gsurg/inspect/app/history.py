"""Edits the chain behind the stages on show: runs each edit, remembers it for undo, and writes the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gsurg.inspect import text
from gsurg.inspect.app import edits
from gsurg.inspect.app.edits import Edit
from gsurg.inspect.app.stage_data import StageData, View
from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.run.protocol import Pass
from gsurg.surgery.verify.metrics import worst

Working = Callable[[str], None]


class Draft(Protocol):
    """A model with its samples, on which a chain of passes can be tried. Its methods raise Error."""

    @property
    def passes(self) -> Sequence[str]:
        """The chain that made the first stages."""

    @property
    def known_passes(self) -> Sequence[Pass]: ...

    def run(self, passes: Sequence[str], working: Working) -> Path: ...

    def write_model(self, passes: Sequence[str], working: Working) -> tuple[Path, str]: ...

    def write_recipe(self, passes: Sequence[str]) -> Path: ...

    def close(self) -> None: ...


@dataclass
class Revision:
    passes: Sequence[str]
    data: StageData
    view: View
    """The view that the user last had of it, to which undo returns."""


class History:
    """The revisions from the one that was opened to the one on show."""

    def __init__(self, draft: Draft, data: StageData, view: View) -> None:
        self.draft = draft
        self._revisions = [Revision(draft.passes, data, view)]
        self._saved = draft.passes

    @property
    def now(self) -> Revision:
        return self._revisions[-1]

    @property
    def is_saved(self) -> bool:
        return self.now.passes in (self._saved, self.draft.passes)

    def place_after(self, stage: int) -> int:
        """Count the passes up to this stage. The written file, and a plain model, come after all of them."""
        stages = self.now.data.stages
        if stage == len(stages) - 1:
            return len(self.now.passes)
        return sum(index <= stage for index in edits.stages_of(self.now.passes, stages))

    def foreign_code(self) -> str:
        """Warn of passes that the opened run names, and that are not known here: an edit would run their file."""
        known = {each.name for each in self.draft.known_passes}
        foreign = [each for each in self.draft.passes if edits.name_of(each) not in known]
        return f"An edit runs the code of {', '.join(foreign)} again." if foreign else ""

    def attempt(self, edit: Edit, working: Working) -> Revision:
        """Run the edited chain, which takes long. Raises Error or Cancelled."""
        passes = edit.applied_to(self.now.passes)
        data = self.now.data.of_run(self.draft.run(passes, working))
        made = edits.stages_of(passes, data.stages)
        stage = made[min(edit.place, len(made) - 1)] if made else 0
        return Revision(passes, data, View(max(stage - 1, 0), stage))

    def adopt(self, revision: Revision) -> str:
        """Make it the current one, and say what it did to the result."""
        before, after = _result(self.now.data.stages), _result(revision.data.stages)
        self.now.data.rest()
        self._revisions.append(revision)
        return f"Checked: {after}" + (f", from {before}." if before else ".")

    def undo(self) -> bool:
        if is_possible := len(self._revisions) > 1:
            self._revisions.pop().data.rest()
        return is_possible

    def write_model(self, working: Working) -> str:
        passes = self.now.passes
        path, summary = self.draft.write_model(passes, working)
        self._saved = passes
        return f"Wrote {path}. {summary}"

    def write_recipe(self) -> Path:
        path = self.draft.write_recipe(self.now.passes)
        self._saved = self.now.passes
        return path


def _result(stages: Sequence[Snapshot]) -> str:
    last = stages[-1]
    lowest = worst(last.record.original) if last.record and last.record.status != "failed" else None
    if lowest is None or not last.bytes:
        return ""
    return f"{text.size(last.bytes)} at {text.snr(lowest.snr)} against the original on {lowest.sample}"
