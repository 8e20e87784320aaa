"""Holds the stages, and caches the numerics that the worker process computes for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gsurg.inspect.app.outline import NodeOutline
from gsurg.inspect.diff.numerics import Numerics
from gsurg.inspect.diff.sketch import Sketch
from gsurg.inspect.diff.tracing import OnProgress
from gsurg.inspect.findings import Findings
from gsurg.inspect.remote import Remote
from gsurg.inspect.snapshot import Snapshot
from gsurg.inspect.workbench import Workbench

_CACHED_VIEWS = 8
"""Each holds every value's sketch and some audio. More would spare reruns, and cost memory."""


class View(NamedTuple):
    a: int
    b: int
    sample: int | None = None


@dataclass
class StageData:
    stages: Sequence[Snapshot]
    remote: Remote

    def __post_init__(self) -> None:
        self.weights: dict[int, dict[str, Sketch]] = {}
        self._numerics: dict[View, Numerics] = {}

    def can_run(self, view: View) -> bool:
        return all(self.stages[stage].path is not None for stage in view[:2])

    def outline(self, view: View) -> NodeOutline:
        """Build the tree of a view, with whatever numerics are known by now."""
        return NodeOutline(Findings.of(self.stages, view.a, view.b, self._numerics.get(view)))

    def fill_in(self, view: View, show: Callable[[NodeOutline], None], progress: OnProgress) -> None:
        """Run the view's models, which takes long, and show the result. Raises Error or Cancelled."""
        if not self.can_run(view):
            return
        for stage in {view.a, view.b} - self.weights.keys():
            self.weights[stage] = self.remote.call(Workbench.weights, stage, progress=progress)
        if view not in self._numerics:
            if view.a == view.b:
                self._numerics[view] = self.remote.call(
                    Workbench.survey, view.b, view.sample, progress=progress
                )
            else:
                self._numerics[view] = self.remote.call(Workbench.compare, *view, progress=progress)
            if len(self._numerics) > _CACHED_VIEWS:
                del self._numerics[next(iter(self._numerics))]
            show(self.outline(view))

    def output_snr(self, a: int, b: int, progress: OnProgress) -> float | None:
        if known := self._numerics.get(View(a, b)):
            return min((each.snr for each in known.outputs), default=None)
        return self.remote.call(Workbench.output_snr, a, b, progress=progress)
