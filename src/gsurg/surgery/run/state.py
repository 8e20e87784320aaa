"""Where a run stands between two stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gsurg.host.steps import Steps
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.report import Stage
from gsurg.surgery.run.route import Leg
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.samples.saved import Saved
from gsurg.surgery.verify.verifier import Verifier


@dataclass
class RunState:
    """All that the next stage needs. But for the programs in it, it is plain data that can be stored."""

    program: Program
    sampler: Sampler
    steps: Steps
    saved: Saved | None
    """The samples from the model's export, with the torch module's outputs."""
    verifier: Verifier | None = None
    stages: list[Stage] = field(default_factory=list)
    done: list[str] = field(default_factory=list)
    """The passes that have begun, as `--pass` takes them."""


class Checkpoints(Protocol):
    """Keeps a run's state, so that a later run with the same first legs can start after them."""

    def resume(
        self, start: RunState, plan: Sequence[Leg], load: Callable[[Path], Program]
    ) -> tuple[int, RunState] | None:
        """How many legs of the plan an earlier run has done, and where that left it."""

    def record(self, legs: int, state: RunState) -> None:
        """It may replace the program by its stored form, which is what a resumed run would go on with."""
