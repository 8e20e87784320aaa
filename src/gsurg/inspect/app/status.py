"""The line under the stage bar: the verdict, or how far the work has come."""

from collections import Counter

from rich.text import Text

from gsurg.inspect import text
from gsurg.inspect.app import look
from gsurg.inspect.app.look import Piece, plain
from gsurg.inspect.findings import B, Findings
from gsurg.inspect.render.sections import MARKS
from gsurg.surgery.verify.metrics import worst

_BAR_WIDTH = 16


def working(what: str, share: float) -> Text:
    done = round(share * _BAR_WIDTH)
    return plain(("━" * done, look.ACCENT), ("─" * (_BAR_WIDTH - done), look.FAINT), f" {what}")


def failed(message: str) -> Text:
    return plain(("cannot run: ", look.BAD), message.partition("\n")[0])


def verdict(findings: Findings) -> Text:
    counts, numerics = findings.counts(), findings.numerics
    pieces: list[Piece] = [
        (f"{MARKS[kind]}{counts[kind]:,} ", look.KIND_STYLES[kind])
        for kind in ("changed", "added", "removed")
        if counts[kind]
    ]
    if numerics is not None and findings.a is not None:
        lowest = worst(numerics.outputs)
        figure = f": {text.snr(lowest.snr)}" if lowest and not lowest.problem else ""
        floor = "" if numerics.floor_snr is None else " (the model's floor)"
        word, style = ("agree", look.GOOD) if numerics.agree else ("differ", look.BAD)
        pieces += [(f"outputs {word}{figure}{floor}", style)]
        kinds = Counter(each.kind for each in numerics.drifts)
        for kind in ("introduces", "inherits"):
            if kinds[kind]:
                verb = kind if kinds[kind] == 1 else kind[:-1]
                pieces += [(f"  {look.DRIFT_SIGNS[kind]} {kinds[kind]:,} {verb}", look.DRIFT_STYLES[kind])]
    elif numerics is not None:
        pieces += [text.counted(len(findings.sketches(B)), "value")]
    if numerics is not None and numerics.notes:
        pieces += [(f"  {numerics.notes[-1]}", look.WARN)]
    if numerics is not None and numerics.sample:
        pieces += [(f"  on {numerics.sample}", look.FAINT)]
    elif findings.b.record is not None:
        pieces += [("  --keep-stages would add the inner values", look.FAINT)]
    return plain(*pieces)
