"""Proposes sizes for dynamic dimensions. Whether a proposal is valid is found by running the model."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gsurg.surgery.graph.dims import Dims, Range

# Unrelated sizes come first, since they expose the most. Then come the multiples that strided models need,
# and last the few sizes that a model with a tiny limit takes.
_FRAMES = (7, 12, 21, 32, 48, 64, 101, 128, 192, 256, 400, 512, 1024, 1500, 2048, 3000, 4, 3, 2)
_SAMPLES = (
    *(2003, 3851, 5107, 7680, 8192, 15360, 16000, 16384, 19200, 32000, 48000, 65536, 96000),
    *(512, 64, 21, 8, 4, 2),
)
RUNGS = len(_FRAMES)
_LONGEST_TOKENS = 512  # where the position tables of most text encoders end
_MOST_SUMS = 12  # each guess costs a run, and those with a mask come first

Groups = tuple[tuple[str, ...], ...]
Sums = Mapping[tuple[str, ...], tuple[str | int, ...]]


@dataclass(frozen=True)
class Plan:
    """A guess at how the free sizes relate."""

    dims: Dims
    batch: frozenset[str]
    groups: Groups
    """Lengths that are equal. Different groups get different sizes."""
    sums: Sums = field(default_factory=dict)
    """A group whose size is the sum of other sizes, as a mask covers the past and the new tokens."""
    has_waves: bool = True
    """Whether an input shaped like a waveform is one. A pitch track has that shape too, but counts frames."""

    def changed(self, sizes: Mapping[str, int], changes: Mapping[str, int]) -> dict[str, int]:
        """Change some sizes, and with them those that are tied to them."""
        result = dict(sizes)
        for tied in (self.batch, *self.groups):
            for name in changes.keys() & tied:
                result |= dict.fromkeys(tied, changes[name])
        for group, terms in self.sums.items():
            result |= dict.fromkeys(
                group, sum(result[term] if isinstance(term, str) else term for term in terms)
            )
        return result | dict(changes)


def plans(dims: Dims) -> Iterator[Plan]:
    """Yield guesses at how the sizes relate, from the one that assumes least to those that assume most."""
    batch = frozenset(name for name in dims.places if dims.is_batch(name))
    seen = []
    for assumed in (batch, frozenset[str]()):
        lengths = [name for name in dims.places if name not in assumed]
        alike: dict[object, list[str]] = {}
        for name in lengths:
            port, axis = dims.places[name][0]
            fixed = tuple(dim if isinstance(dim, int) else None for dim in dims.shapes[port.name])
            alike.setdefault((axis, fixed, "mask" in port.name.lower()), []).append(name)
        groups = tuple(map(tuple, alike.values()))
        apart = tuple((name,) for name in lengths)
        candidates = [Plan(dims, assumed, apart), Plan(dims, assumed, groups)]
        for each in (groups, apart):
            candidates += [
                Plan(dims, assumed, each, s) for s in itertools.islice(_sums(each, dims), _MOST_SUMS)
            ]
        candidates.append(Plan(dims, assumed, (tuple(lengths),) if lengths else ()))
        for plan in candidates:
            if plan not in seen:
                seen.append(plan)
                yield plan


def sizes_at(
    plan: Plan, rung: int | None, batch: int, ranges: Mapping[str, Range], nth: int
) -> dict[str, int]:
    """Pick sizes from the ladder, or lengths of 1 if `rung` is None.

    A dimension that has a range gets its low end, its middle or its high end instead, as `nth` says.
    """
    sizes = dict.fromkeys(plan.batch, batch)
    for index, group in enumerate(plan.groups):
        size = 1 if rung is None else _ladder_size(group, plan, (rung + index % 3) % RUNGS)
        sizes |= dict.fromkeys(group, size)
    return plan.changed(sizes, {name: _within(bounds, nth) for name, bounds in ranges.items()})


def _within(bounds: Range, nth: int) -> int:
    low, high = bounds
    return (low, min(round((low * high) ** 0.5) | 1, high), high)[nth % 3]


def _ladder_size(group: tuple[str, ...], plan: Plan, rung: int) -> int:
    dims = plan.dims
    places = [place for name in group for place in dims.places[name]]
    if not any(port.type.startswith("float") for port, _ in places):
        return min(_FRAMES[rung], _LONGEST_TOKENS)
    is_wave = all(
        axis == len(shape := dims.shapes[port.name]) - 1 and len(shape) <= 3 and set(shape[1:-1]) <= {1, 2}
        for port, axis in places
    )
    # In `512*T` samples, T counts frames.
    shapes = dims.resolve(dict.fromkeys(dims.places, 1000))
    is_scaled = any(shapes[port.name][axis] > 8000 for port, axis in places)
    return (_SAMPLES if is_wave and plan.has_waves and not is_scaled else _FRAMES)[rung]


def _sums(groups: Groups, dims: Dims) -> Iterator[Sums]:
    def is_mask_end(group: tuple[str, ...]) -> bool:
        port, axis = dims.places[group[0]][0]
        return "mask" in port.name.lower() and axis == len(dims.shapes[port.name]) - 1

    for total in sorted(groups, key=is_mask_end, reverse=True):
        others = [group[0] for group in groups if group != total]
        for pair in itertools.combinations(others, 2):
            yield {total: pair}
        for other in others:
            yield {total: (other, 1)}
