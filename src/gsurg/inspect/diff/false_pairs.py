"""Tells a true divergence from a pair of values that do not correspond."""

from collections.abc import Sequence

from gsurg.inspect.diff.changes import align
from gsurg.inspect.diff.drift import Drift
from gsurg.inspect.diff.matching import Matching
from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.graph.lineage import Row


def false_pairs(a: Snapshot, b: Snapshot, matching: Matching, drifts: Sequence[Drift]) -> set[str]:
    """Find B's values that should lose their partner. A true fault then shows at the next pair."""
    return _lookalikes(b, matching, drifts) | _inside_rewrites(a, b, matching, drifts)


def _lookalikes(b: Snapshot, matching: Matching, drifts: Sequence[Drift]) -> set[str]:
    """Find the values behind a divergence that were paired by content, which is unreliable there."""
    kinds = {drift.b: drift.kind for drift in drifts}
    spoilt: set[str] = set()
    found: set[str] = set()
    for row in b.rows:
        is_behind = not spoilt.isdisjoint(row.inputs)
        for name in filter(None, row.outputs):
            if kinds.get(name, "inherits" if is_behind else "agrees") != "agrees":
                spoilt.add(name)
                if is_behind and matching.how.get(name) == "numerics":
                    found.add(name)
    return found if any(kinds.get(name) == "introduces" for name in found) else set()


def _inside_rewrites(a: Snapshot, b: Snapshot, matching: Matching, drifts: Sequence[Drift]) -> set[str]:
    """Find the values that differ only inside a part that was rewritten as a whole.

    An optimizer that moves a scale across a Reshape leaves the Reshape's name on another value. Such a
    difference ends, before any output, in values that agree, and nodes were added or removed around it.
    """
    differing = {drift.b for drift in drifts if drift.kind != "agrees"}
    if not differing:
        return set()
    agreeing = {drift.b for drift in drifts} - differing
    lasting = {*b.outputs} - agreeing
    for row in reversed(b.rows):
        if not lasting.isdisjoint(row.outputs):
            lasting.update(name for name in row.inputs if name and name not in agreeing)
    if not (healed := differing - lasting):
        return set()

    rewired = {
        row
        for item in align(a.rows, b.rows, matching.to_a, {})
        if [row.op for row in item.old] != [row.op for row in item.new]
        or _reads_other_values(item.old, item.new, matching)
        for row in item.new
    }
    suspect = {name for row in rewired for name in (*row.inputs, *row.outputs)} & healed
    for rows in (b.rows, b.rows[::-1], b.rows):
        for row in rows:
            if not suspect.isdisjoint(near := [n for n in (*row.inputs, *row.outputs) if n in healed]):
                suspect.update(near)
    return suspect


def _reads_other_values(old: Sequence[Row], new: Sequence[Row], matching: Matching) -> bool:
    was = [name for row in old for name in row.inputs if name and name not in row.constants]
    now = [name for row in new for name in row.inputs if name and name not in row.constants]
    return was != [matching.to_a.get(name) for name in now]
