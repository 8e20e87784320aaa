"""Holds the stages, and caches what the worker process computes for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gsurg.inspect.app.outline import NodeOutline
from gsurg.inspect.blame.effect import Blame
from gsurg.inspect.diff.numerics import Numerics
from gsurg.inspect.diff.sketch import Sketch
from gsurg.inspect.diff.tracing import OnProgress
from gsurg.inspect.findings import Findings
from gsurg.inspect.remote import Remote
from gsurg.inspect.run_reader import read_run
from gsurg.inspect.snapshot import Snapshot
from gsurg.inspect.workbench import Workbench, WorkbenchSettings
from gsurg.surgery.graph.ports import Signature

_CACHED_VIEWS = 8
"""Each holds every value's sketch and some audio. More would spare reruns, and cost memory."""
_Run = tuple[int, int, int | None]


class View(NamedTuple):
    a: int
    b: int
    sample: int | None = None
    by_blame: bool = False


@dataclass
class StageData:
    stages: Sequence[Snapshot]
    remote: Remote

    def __post_init__(self) -> None:
        self.weights: dict[int, dict[str, Sketch]] = {}
        self.signatures: dict[int, Signature] = {}
        self._time_shares: dict[int, dict[str, float]] = {}
        self._numerics: dict[_Run, Numerics] = {}
        self._blames: dict[_Run, Blame | None] = {}

    def of_run(self, folder: Path) -> "StageData":
        """Open another run folder, on its own samples."""
        settings = self.remote.settings
        request = WorkbenchSettings([folder], memory_mb=settings.memory_mb, trust_pt2=True)
        return StageData(read_run(folder), Remote(request))

    def rest(self) -> None:
        """Free the worker's memory. The next call starts it again."""
        self.remote.stop()

    def can_run(self, view: View) -> bool:
        return all(self.stages[stage].path is not None for stage in view[:2])

    def outline(self, view: View, so_far: Blame | None = None) -> NodeOutline:
        """Build the tree of a view, with whatever is known by now."""
        findings = Findings.of(self.stages, view.a, view.b, self._numerics.get(view[:3]))
        blame, shares = so_far or self._blames.get(view[:3]), self._time_shares.get(view.b, {})
        return NodeOutline(replace(findings, blame=blame, time_shares=shares), by_blame=view.by_blame)

    def fill_in(self, view: View, show: Callable[[NodeOutline], None], progress: OnProgress) -> None:
        """Run the view's models, which takes long, and show each result. Raises Error or Cancelled."""
        if not self.can_run(view):
            return
        call, run = self.remote.call, view[:3]
        if view.b not in self.signatures:
            self.signatures[view.b] = call(Workbench.signature, view.b)
        for stage in {view.a, view.b} - self.weights.keys():
            self.weights[stage] = call(Workbench.weights, stage, progress=progress)
        if run not in self._numerics:
            if view.a == view.b:
                self._numerics[run] = call(Workbench.survey, view.b, view.sample, progress=progress)
            else:
                self._numerics[run] = call(Workbench.compare, *run, progress=progress)
            if len(self._numerics) > _CACHED_VIEWS:
                del self._numerics[next(iter(self._numerics))]
            show(self.outline(view))
        if view.by_blame and run not in self._blames:
            self._blames[run] = call(
                Workbench.blame, *run, progress=progress, so_far=lambda blame: show(self.outline(view, blame))
            )
            show(self.outline(view))
        if view.b not in self._time_shares:
            self._time_shares[view.b] = call(Workbench.time_shares, view.b, progress=progress)
            show(self.outline(view))

    def output_snr(self, a: int, b: int, progress: OnProgress) -> float | None:
        if known := self._numerics.get((a, b, None)):
            return min((each.snr for each in known.outputs), default=None)
        return self.remote.call(Workbench.output_snr, a, b, progress=progress)
