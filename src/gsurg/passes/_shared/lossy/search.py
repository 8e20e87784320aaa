"""Finds the few parts of a model that must be spared a loss, in few runs.

Rounding errors are close to independent, so their powers add up. A region is measured with the loss in it
alone, and only the regions that would be spared are split further.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

Part = TypeVar("Part")
_SMALL_MODEL_BYTES = 20_000_000
_RUNS_SMALL, _RUNS_LARGE = 120, 28
"""How many measurements a search may make. More would spare fewer parts, but each runs the whole model."""
_NEGLIGIBLE = 0.04
"""A region that uses less of the budget is not searched for outliers."""


@dataclass(eq=False)
class _Region(Generic[Part]):
    parts: Sequence[Part]
    cost: float
    harm: float


class SensitivitySearch(Generic[Part]):
    """`harm` measures the error power when only the given parts are lossy. `cost` prices sparing a part."""

    def __init__(
        self,
        groups: Iterable[Sequence[Part]],
        harm: Callable[[Sequence[Part]], float],
        cost: Callable[[Part], float],
        model_bytes: int,
        progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        self._harm, self._cost, self._progress = harm, cost, progress
        self._runs = self._runs_left = _RUNS_SMALL if model_bytes < _SMALL_MODEL_BYTES else _RUNS_LARGE
        self._regions = [self._measure(parts) for parts in groups if parts]

    def until(self, holds: Callable[[list[Part]], bool]) -> list[Part]:
        """Choose parts to spare until `holds` accepts them, or return all. A harm of 1 uses up the budget."""
        goal, tried = 1.0, 0
        while True:
            regions = self._refined(partial(self._enough_for, goal))
            spared = _parts(regions)
            if len(regions) == len(self._regions) or (len(spared) != tried and holds(spared)):
                return spared
            left = sum(region.harm for region in self._regions if region not in regions)
            goal, tried = (left / 2 if left else -1.0), len(spared)

    def outliers(self, rate: float) -> list[Part]:
        """Choose the parts that do more than `rate` of harm for each unit of cost, whatever the budget has left."""
        while self._runs_left > 0:
            divisible = [r for r in self._regions if len(r.parts) > 1 and r.harm > _NEGLIGIBLE]
            if not divisible:
                break
            self._halve(max(divisible, key=lambda region: region.harm))
        return _parts(r for r in self._regions if r.harm > max(rate * r.cost, _NEGLIGIBLE / 4))

    def within(self, allowance: float) -> list[Part]:
        """Choose the parts that are most worth sparing, at a total cost of at most `allowance`."""
        self._refined(lambda: self._affordable(allowance))
        spared = []
        for part in _parts(self._ranked()):
            if self._cost(part) <= allowance:
                allowance -= self._cost(part)
                spared.append(part)
        return spared

    def _refined(self, choose: Callable[[], list[_Region[Part]]]) -> list[_Region[Part]]:
        """Halve the costliest region that `choose` picks, again and again, and return its last choice."""
        while self._runs_left > 0 and (divisible := [r for r in choose() if len(r.parts) > 1]):
            self._halve(max(divisible, key=lambda region: region.cost))
        return choose()

    def _halve(self, region: _Region[Part]) -> None:
        middle, at = len(region.parts) // 2, self._regions.index(region)
        self._regions[at : at + 1] = map(self._measure, (region.parts[:middle], region.parts[middle:]))

    def _enough_for(self, goal: float) -> list[_Region[Part]]:
        """Choose the regions to spare, so that the harm of the others adds up to at most `goal`."""
        spared = []
        for region in reversed(self._ranked()):
            if region.harm <= goal:
                goal -= region.harm
            else:
                spared.append(region)
        return spared

    def _affordable(self, allowance: float) -> list[_Region[Part]]:
        """Choose the most harmful regions, up to and including the first that exceeds the allowance."""
        chosen = []
        for region in self._ranked():
            chosen.append(region)
            if (allowance := allowance - region.cost) < 0:
                break
        return chosen

    def _ranked(self) -> list[_Region[Part]]:
        return sorted(self._regions, key=lambda region: -region.harm / max(region.cost, 1e-9))

    def _measure(self, parts: Sequence[Part]) -> _Region[Part]:
        self._progress(min(1 - self._runs_left / self._runs, 1))
        self._runs_left -= 1
        return _Region(parts, sum(map(self._cost, parts)), self._harm(parts))


def _parts(regions: Iterable[_Region[Part]]) -> list[Part]:
    return [part for region in regions for part in region.parts]
