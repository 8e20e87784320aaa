"""Where a run stands between two stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gsurg.host.steps import Steps
from gsurg.surgery.graph.values import Assumption
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.report import Stage
from gsurg.surgery.run.route import Leg
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.samples.saved import Saved
from gsurg.surgery.verify.verifier import Verifier


@dataclass
class RunState:
    """All that the next stage needs. Apart from its programs it is plain data, so a checkpoint can store it."""

    program: Program
    sampler: Sampler
    steps: Steps
    saved: Saved | None
    """The samples from the model's export, with the torch module's outputs."""
    assumptions: list[Assumption]
    verifier: Verifier | None = None
    stages: list[Stage] = field(default_factory=list)
    done: list[str] = field(default_factory=list)
    """The passes that have begun, as `--pass` takes them."""


class Checkpoints(Protocol):
    """Keeps a run's state, so that a later run with the same first legs can start after them."""

    def resume(
        self, start: RunState, plan: Sequence[Leg], load: Callable[[Path], Program], kept: Path | None
    ) -> tuple[int, RunState] | None:
        """Return how many legs of the plan an earlier run has done, and its state after them.

        `kept` is the folder for the stages' own files, if the run keeps them. Those of the earlier run go there.
        """

    def record(self, legs: int, state: RunState) -> None:
        """Store the state. This may replace its program by the stored copy, so that fresh and resumed runs agree."""
