"""All that is known about two stages, or one, as the inspector and the reports show it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from gsurg.inspect.diff import changes
from gsurg.inspect.diff.changes import Item
from gsurg.inspect.diff.drift import Drift
from gsurg.inspect.diff.matching import Matching, match
from gsurg.inspect.diff.numerics import Numerics
from gsurg.inspect.diff.sketch import Sketch
from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.verify.metrics import worst


@dataclass
class Findings:
    a: Snapshot | None
    b: Snapshot
    between: Sequence[Snapshot]
    """The stages that led from one to the other."""
    matching: Matching
    items: list[Item]
    numerics: Numerics | None

    @classmethod
    def of(cls, stages: Sequence[Snapshot], a: int, b: int, numerics: Numerics | None = None) -> "Findings":
        """A stage is compared with nothing if `a` is `b`. Without `numerics`, those of a run's record are used."""
        first, second = stages[a], stages[b]
        if a == b:
            return cls(None, second, [second], Matching(), changes.items_of(second.rows), numerics)
        between = stages[min(a, b) + 1 : max(a, b) + 1]
        matching = numerics.matching if numerics else match(first, second)
        items = changes.align(first.rows, second.rows, matching.to_a, changes.causes_between(between))
        return cls(first, second, between, matching, items, numerics or _recorded(stages, a, b, matching))

    @cached_property
    def drifts(self) -> dict[str, Drift]:
        """By B's name."""
        return {drift.b: drift for drift in self.numerics.drifts} if self.numerics else {}

    @cached_property
    def producers(self) -> tuple[dict[str, Row], dict[str, Row]]:
        """In A and in B."""
        a, b = (
            {name: row for row in rows for name in row.outputs if name}
            for rows in (self.a.rows if self.a else (), self.b.rows)
        )
        return a, b

    @cached_property
    def first_divergence(self) -> Drift | None:
        return self.numerics.first_divergence() if self.numerics else None

    def counts(self) -> Counter[str]:
        return Counter(item.kind for item in self.items)

    def sketches(self, side: int) -> dict[str, Sketch]:
        return self.numerics.surveys[side].sketches if self.numerics else {}

    def tightest(self) -> list[tuple[str, Sketch]]:
        """B's values by their headroom in float16, after the first that is not finite."""
        computed = [(name, each) for name, each in self.sketches(1).items() if name in self.producers[1]]
        broken = [(name, each) for name, each in computed if each.non_finite and self.overflows(name)][:1]
        return broken + sorted(
            (pair for pair in computed if pair[1].headroom), key=lambda pair: -pair[1].peak
        )

    def overflows(self, name: str) -> bool:
        """Whether B's value has infinities or NaNs that are neither A's too nor part of a mask."""
        found, drift = self.sketches(1).get(name), self.drifts.get(name)
        if found is None or not found.non_finite:
            return False
        return drift.total.problem is not None if drift else not found.is_mask


def first_pair(stages: Sequence[Snapshot]) -> tuple[int, int]:
    """What to show first: a stage that failed against the one before, or else the last against the first."""
    last, record = len(stages) - 1, stages[-1].record
    return max(last - 1, 0) if record and record.status == "failed" else 0, last


def _recorded(stages: Sequence[Snapshot], a: int, b: int, matching: Matching) -> Numerics | None:
    """A run keeps each stage's outputs against the last and the first, and its regions if it had to check them."""
    record = stages[b].record
    if record is None:
        return None
    outputs = (record.previous if a == b - 1 else []) or (record.original if a == 0 else [])
    if not outputs:
        return None
    by_name = groupby(sorted(outputs, key=lambda each: each.value), key=lambda each: each.value)
    return Numerics(
        matching,
        samples=list(dict.fromkeys(each.sample for each in outputs)),
        outputs=[found for _, group in by_name if (found := worst(group))],
        drifts=[Drift(each.value, each.value, each, each) for each in record.regions if a == b - 1],
        agree=record.floor_snr is not None or all(each.holds() for each in outputs),
        floor_snr=record.floor_snr,
    )
