"""Gathers what is known about two stages, or about one, for the inspector and the reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from gsurg.inspect.blame.effect import Blame
from gsurg.inspect.diff import changes
from gsurg.inspect.diff.changes import Item
from gsurg.inspect.diff.drift import Drift
from gsurg.inspect.diff.matching import Matching, match
from gsurg.inspect.diff.numerics import Numerics
from gsurg.inspect.diff.sketch import Sketch
from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.verify.metrics import worst

A, B = 0, 1
"""Indices into pairs: the reference, and the stage that is judged against it or shown alone."""


@dataclass
class Findings:
    a: Snapshot | None
    b: Snapshot
    between: Sequence[Snapshot]
    """The stages that led from A to B."""
    matching: Matching
    items: list[Item]
    numerics: Numerics | None
    blame: Blame | None = None
    time_shares: dict[str, float] = field(default_factory=dict)
    """Of B's nodes, by their first outputs."""

    @classmethod
    def of(cls, stages: Sequence[Snapshot], a: int, b: int, numerics: Numerics | None = None) -> "Findings":
        """Compare stage `a` with `b`, or describe one if they are equal. `numerics` default to the run's own."""
        first, second = stages[a], stages[b]
        if a == b:
            return cls(None, second, [second], Matching(), changes.items_of(second.rows), numerics)
        between = stages[min(a, b) + 1 : max(a, b) + 1]
        matching = numerics.matching if numerics else match(first, second)
        items = changes.align(first.rows, second.rows, matching.to_a, changes.causes_between(between))
        return cls(first, second, between, matching, items, numerics or _recorded(stages, a, b, matching))

    @cached_property
    def drifts(self) -> dict[str, Drift]:
        """The error of each paired value, by its name in B."""
        return {drift.b: drift for drift in self.numerics.drifts} if self.numerics else {}

    @cached_property
    def producers(self) -> tuple[dict[str, Row], dict[str, Row]]:
        """The node that computes each value, in A and in B."""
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
        """List B's first value that overflows, if any, and then its values by rising float16 headroom."""
        computed = [(name, each) for name, each in self.sketches(B).items() if name in self.producers[B]]
        broken = [(name, each) for name, each in computed if each.non_finite and self.overflows(name)][:1]
        floats = (pair for pair in computed if pair[1].headroom)
        return broken + sorted(floats, key=lambda pair: -pair[1].peak)

    def overflows(self, name: str) -> bool:
        """Check for infinities or NaNs in B's value that A does not have, and that are no part of a mask."""
        found, drift = self.sketches(B).get(name), self.drifts.get(name)
        if found is None or not found.non_finite:
            return False
        return drift.total.problem is not None if drift else not found.is_mask


def first_pair(stages: Sequence[Snapshot]) -> tuple[int, int]:
    """Choose the stages to show first: a failed one against the one before, or else the last and the first."""
    last, record = len(stages) - 1, stages[-1].record
    return max(last - 1, 0) if record and record.status == "failed" else 0, last


def most_lossy_pair(stages: Sequence[Snapshot]) -> tuple[int, int]:
    """Choose the pass of a run that lost most. If it failed or lost nothing, choose as `first_pair` does."""
    records = {index: each.record for index, each in enumerate(stages) if each.record and index}
    lost = {
        index: lowest.snr
        for index, record in records.items()
        if record.status == "changed" and (lowest := worst(record.previous)) and not lowest.holds()
    }
    if not lost or any(record.status == "failed" for record in records.values()):
        return first_pair(stages)
    index = min(lost, key=lost.__getitem__)
    return index - 1, index


def _recorded(stages: Sequence[Snapshot], a: int, b: int, matching: Matching) -> Numerics | None:
    """Rebuild numerics from a run folder, which compares each stage only with the previous and the first."""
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
