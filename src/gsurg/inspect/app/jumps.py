"""Finds the entry that each of the jump keys leads to."""

from gsurg.inspect.app.outline import NodeOutline, TreeEntry
from gsurg.inspect.findings import A, B
from gsurg.inspect.snapshot import first_output
from gsurg.surgery.verify.metrics import EXACT_SNR


def to_value(outline: NodeOutline, value: str) -> TreeEntry | None:
    """Find a value's entry by its name in B. For one node of a larger change, return the change."""
    if entry := outline.producers[B].get(value):
        return entry.parent if entry.is_part else entry
    outputs = (each for each in outline.entries if each.role == "output")
    return next((each for each in outputs if each.drift and each.drift.b == value), None)


def to_divergence(outline: NodeOutline, here: TreeEntry | None, step: int) -> TreeEntry | None:
    """Find the first node that introduces an error or, from such a node, the next or the previous one."""
    findings = outline.findings
    values = [each.b for each in findings.drifts.values() if each.kind == "introduces"]
    if not values and findings.first_divergence:
        values = [findings.first_divergence.b]
    entries = list(dict.fromkeys(filter(None, (to_value(outline, value) for value in values))))
    place = entries.index(here) + step if here in entries else 0
    return entries[place % len(entries)] if entries else None


def to_worst(outline: NodeOutline) -> TreeEntry | None:
    """Find the node that does most to the output if blame was sought, or else the one with the largest own error."""
    if (blame := outline.findings.blame) and blame.nodes:
        entry = outline.producers[A].get(first_output(blame.ranked_nodes()[0][0]))
        return entry.parent if entry and entry.is_part else entry
    own = {name: each.own.snr for name, each in outline.findings.drifts.items() if each.own}
    lowest = min(own, key=own.__getitem__, default=None)
    return to_value(outline, lowest) if lowest is not None and own[lowest] < EXACT_SNR else None


def to_overflow(outline: NodeOutline) -> TreeEntry | None:
    tightest = outline.findings.tightest()
    return to_value(outline, tightest[0][0]) if tightest else None


def to_change(outline: NodeOutline, here: TreeEntry | None, step: int) -> TreeEntry | None:
    entries = outline.entries[::step]
    start = entries.index(here) + 1 if here else 0
    onward = entries[start:] + entries[:start]
    changes = (each for each in onward if each.item and each.item.kind != "same" and not each.is_part)
    return next(changes, None)
