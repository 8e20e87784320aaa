"""The columns of figures beside the nodes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gsurg.inspect import text
from gsurg.inspect.app import look
from gsurg.inspect.app.look import Piece
from gsurg.inspect.app.outline import NodeOutline, TreeEntry
from gsurg.inspect.findings import B
from gsurg.inspect.render.sections import headroom, heard, span
from gsurg.surgery.verify.metrics import ROUNDING_SNR

_NARROWEST_LABEL = 40
"""Columns are dropped before a node's label gets less room than this."""
_SAFE_HEADROOM = 4.0
"""Less headroom is shown as a warning. The `fp16` pass asks for the same factor."""
_LARGE_SHARE = 0.1
"""A smaller share of the time or the bytes is shown faintly."""
_LEAST_TIME_SHARE, _LEAST_BYTES = 0.005, 1000
"""Less is left blank, so that the costly nodes stand out. Such a share would print as 0%."""
_BY_PRIORITY = ("SNR  ", "alone", "mel gap", "flipped", "time", "bytes", "moved", "fp16", "error", "range")


class Column(NamedTuple):
    title: str
    width: int
    cell: Callable[[TreeEntry], Piece]


def fitting(outline: NodeOutline, width: int) -> list[Column]:
    """List the columns that have figures, as far as there is room."""
    columns, kept, room = _with_figures(outline), [], width - _NARROWEST_LABEL
    for column in sorted(columns, key=lambda column: _BY_PRIORITY.index(column.title)):
        if column.width <= room:
            kept.append(column)
            room -= column.width
    return [column for column in columns if column in kept]


def _with_figures(outline: NodeOutline) -> list[Column]:
    findings, total = outline.findings, outline.root.bytes
    costs = [Column("time", 6, _time)] if findings.time_shares else []
    costs += [Column("bytes", 9, partial(_bytes, total))] if total else []
    if outline.by_blame:
        effects = (entry.effect for entry in outline.root.children if entry.effect)
        titles = dict.fromkeys(title for effect in effects for title in heard(effect))
        listening = [
            Column(title, 11 if title == "mel gap" else 8, partial(_heard, title)) for title in titles
        ]
        return [Column("alone", 9, _alone), *listening, *costs]
    is_compared = findings.a is not None and findings.numerics is not None
    errors = [Column("SNR  ", 11, _snr), Column("error", 8, _error)] if is_compared else []
    values = [Column("range", 16, _range), Column("fp16", 8, _headroom)] if findings.sketches(B) else []
    return [*errors, *costs, *values]


def _snr(entry: TreeEntry) -> Piece:
    drift = entry.drift
    if drift is None:
        return ""
    return f"{text.snr(drift.total.snr)} {look.DRIFT_SIGNS[drift.kind]}", look.DRIFT_STYLES[drift.kind]


def _error(entry: TreeEntry) -> Piece:
    return text.number(entry.drift.total.max_error) if entry.drift and entry.drift.total.max_error else ""


def _alone(entry: TreeEntry) -> Piece:
    if entry.effect is None:
        return ""
    return text.snr(entry.effect.snr), look.GOOD if entry.effect.snr >= ROUNDING_SNR else look.WARN


def _heard(title: str, entry: TreeEntry) -> Piece:
    return heard(entry.effect).get(title, "") if entry.effect else ""


def _time(entry: TreeEntry) -> Piece:
    share = entry.time_share
    return (f"{share:.0%}" if share >= _LEAST_TIME_SHARE else ""), "" if share >= _LARGE_SHARE else look.FAINT


def _bytes(total: int, entry: TreeEntry) -> Piece:
    shown = text.size(entry.bytes) if entry.bytes >= _LEAST_BYTES else ""
    return shown, "" if entry.bytes >= _LARGE_SHARE * total else look.FAINT


def _range(entry: TreeEntry) -> Piece:
    return (span(entry.sketch), look.FAINT) if entry.sketch else ""


def _headroom(entry: TreeEntry) -> Piece:
    found = entry.sketch
    if entry.overflows:
        return f"{found.non_finite:,} inf" if found and entry.item and found.non_finite else "inf", look.BAD
    factor = found.headroom if found else None
    if not factor or factor >= _SAFE_HEADROOM:
        return headroom(factor), look.FAINT
    return headroom(factor), look.WARN if factor >= 1 else look.BAD
