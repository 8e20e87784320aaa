"""Makes samples like a first one at other sizes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gsurg.surgery.graph.dims import Dims
from gsurg.surgery.graph.ports import Arrays, Port, sizes_in
from gsurg.surgery.samples.sample import Case
from gsurg.surgery.samples.sizes import Plan
from gsurg.surgery.samples.values import Signal

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Family:
    first: Case
    name: str
    """How the labels of its samples begin."""
    plan: Plan
    sizes: Mapping[str, int]
    """The first sample's."""
    fill: Callable[[Shapes, Signal, int], Arrays]
    """Gives feeds for shapes, a signal and a seed. Raises RunError."""

    @classmethod
    def like(cls, first: Case, ports: Sequence[Port]) -> "Family":
        """Cut and repeat a real sample, for a model that runs on nothing that is made up."""
        dims, feeds = Dims(ports), first.sample.feeds
        named = [Port(port.name, port.type, tuple(dims.shapes[port.name])) for port in ports]
        sizes = dict.fromkeys(dims.places, 1) | sizes_in(feeds, named)
        batch = frozenset(filter(dims.is_batch, dims.places))
        lengths: dict[int, list[str]] = {}
        for name in dims.places.keys() - batch:
            lengths.setdefault(sizes[name], []).append(name)

        def fill(shapes: Shapes, signal: Signal, seed: int) -> Arrays:
            return {name: repeated(each, shapes.get(name)) for name, each in feeds.items()}

        groups = tuple(tuple(sorted(names)) for _, names in sorted(lengths.items()))
        return cls(first, f"{first.sample.label} resized", Plan(dims, batch, groups), sizes, fill)

    @property
    def batch(self) -> str | None:
        return min(self.plan.batch, default=None)

    @property
    def lengths(self) -> list[str]:
        """One name for each length that can be chosen freely."""
        return [group[0] for group in self.plan.groups if group not in self.plan.sums]

    def sizes_with(self, changes: Mapping[str, int]) -> dict[str, int]:
        return self.plan.changed(self.sizes, changes)

    def shapes(self, changes: Mapping[str, int]) -> Shapes:
        return self.plan.dims.resolve(self.sizes_with(changes))


def repeated(array: object, shape: tuple[int, ...] | None) -> object:
    """Cut or repeat each axis. A repeated row of a batch is also shifted in time, so that rows differ."""
    if not isinstance(array, np.ndarray) or shape is None or not array.size or array.ndim != len(shape):
        return array
    resized = array[
        np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))
    ].copy()
    for row in range(len(array), len(resized)) if array.ndim > 1 else ():
        resized[row] = np.roll(resized[row], row, -1)
    return np.asarray(resized)
