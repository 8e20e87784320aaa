"""Where the keys that find something lead."""

from gsurg.inspect.app.outline import Entry, Outline
from gsurg.surgery.verify.metrics import EXACT_SNR


def to_value(outline: Outline, value: str) -> Entry | None:
    """By B's name. A change is shown as a whole."""
    if entry := outline.producers[1].get(value):
        return entry.parent if entry.is_part else entry
    outputs = (each for each in outline.entries if each.role == "output")
    return next((each for each in outputs if each.drift and each.drift.b == value), None)


def to_divergence(outline: Outline, here: Entry | None, step: int) -> Entry | None:
    """The first, or from one to the next."""
    findings = outline.findings
    values = [each.b for each in findings.drifts.values() if each.kind == "introduces"]
    if not values and findings.first_divergence:
        values = [findings.first_divergence.b]
    entries = list(dict.fromkeys(filter(None, (to_value(outline, value) for value in values))))
    place = entries.index(here) + step if here in entries else 0
    return entries[place % len(entries)] if entries else None


def to_worst(outline: Outline) -> Entry | None:
    own = {name: each.own.snr for name, each in outline.findings.drifts.items() if each.own}
    lowest = min(own, key=own.__getitem__, default=None)
    return to_value(outline, lowest) if lowest is not None and own[lowest] < EXACT_SNR else None


def to_overflow(outline: Outline) -> Entry | None:
    tightest = outline.findings.tightest()
    return to_value(outline, tightest[0][0]) if tightest else None


def to_change(outline: Outline, here: Entry | None, step: int) -> Entry | None:
    entries = outline.entries[::step]
    start = entries.index(here) + 1 if here else 0
    onward = entries[start:] + entries[:start]
    return next(
        (each for each in onward if each.item and each.item.kind != "same" and not each.is_part), None
    )
