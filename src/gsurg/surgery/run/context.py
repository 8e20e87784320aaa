"""What a running pass can tell the runner, and ask of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gsurg.surgery.verify.hearing import Heard

if TYPE_CHECKING:
    from pathlib import Path

    from gsurg.host.steps import Step, Steps
    from gsurg.surgery.graph.ports import Arrays
    from gsurg.surgery.programs.program import Program
    from gsurg.surgery.runtimes.session import Runtime
    from gsurg.surgery.samples.sample import Gap, Sample
    from gsurg.surgery.samples.sampler import Sampler


@dataclass(frozen=True)
class Declined:
    subject: str
    reason: str


class Context:
    """Given to every pass, to say what it did, and what it left and why."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._declined: dict[Declined, None] = {}
        self._rules: dict[str, list[str]] = {}
        self._min_snr: float | None = None

    def note(self, text: str) -> None:
        """Show the user a line of text."""
        self._notes.append(text)

    def decline(self, subject: str, reason: str) -> None:
        """Report why `subject`, usually a node's name, stays as it is although it looked like a candidate."""
        self._declined[Declined(subject, reason)] = None

    def changed(self, rule: str, values: Iterable[str]) -> None:
        """Credit `rule` with the change to the nodes that compute these values."""
        for value in values:
            self._rules.setdefault(value, []).append(rule)

    def budget(self, min_snr: float) -> None:
        """Hold the result to an SNR of `min_snr` dB against the pass's input, instead of to rounding."""
        self._min_snr = min_snr


@dataclass
class Bridge:
    """How a new interface relates to the old one."""

    before: list[Step] = field(default_factory=list)
    after: list[Step] = field(default_factory=list)
    cut: bool = False
    """Set when the names changed and no step says how: they must then be those of values in the old graph."""
    reference: Program | None = None
    """What the result must equal, where that is not the pass's input on the same samples."""
    adapt: Callable[[Arrays], Arrays] | None = None
    """For a result that takes other inputs: what the old graph takes in their place."""
    runtime: Runtime | None = None
    """How to run the old graph, where its literal outputs are no use as a reference."""
    pins: Arrays = field(default_factory=dict)
    """The old graph's inputs that the result has as constants."""
    then: Callable[[Arrays, Arrays], Arrays] | None = None
    """For a result that goes on after the old graph: its outputs, from its inputs and the old graph's outputs."""
    steps: Steps | None = None
    """All host steps of the result, where they are not the earlier ones around `before` and `after`."""
    gaps: list[Gap] = field(default_factory=list)
    """What the old graph cannot show about the result."""


class PassContext(Context):
    """The context as gsurg's own passes see it. What it adds to `Context` is not public."""

    def __init__(
        self,
        program: Program,
        sampler: Sampler,
        steps: Steps,
        load: Callable[[Path], Program],
        target: str | None = None,
        *,
        verify: bool = True,
        progress: Callable[[str, float], None] = lambda text, share: None,
    ) -> None:
        super().__init__()
        self.program = program
        """The pass's input. Run it before you change the model, which it may share."""
        self.sampler = sampler
        self.steps = steps
        """The host steps that the input has."""
        self.load = load
        """Opens another model, for as long as the run lasts."""
        self.target = target
        """The runtime that the output is for, as `--target` names it, if the job says."""
        self.verify = verify
        """False under --no-verify: a pass then runs the model only to decide something."""
        self.progress = progress
        """Shows what a long pass is doing, and the share of that which is done."""
        self.deciding: list[Arrays] = []
        """The inputs on which the check will hold a loss to its budget. Empty under --no-verify."""
        self.clips: list[Sample] = []
        """The recordings on which it will do so too."""
        self.holds_decisions = False
        """Set by a lossy pass that may tip a rounded duration or an index, and was measured with the original's."""
        self.heard_limits = Heard()
        """Set by a lossy pass: the limits on the listener's figures that the check holds it to."""
        self.bridge = Bridge()
        self.figures: dict[str, Any] = {}
        """Measurements of the pass's own, as plain JSON for the report."""

    @property
    def notes(self) -> list[str]:
        return self._notes

    @property
    def declined(self) -> list[Declined]:
        return list(self._declined)

    @property
    def rules(self) -> dict[str, list[str]]:
        return self._rules

    @property
    def min_snr(self) -> float | None:
        return self._min_snr
