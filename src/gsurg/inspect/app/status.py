"""The line under the stage bar: the verdict, or how far the work has come."""

from collections import Counter

from rich.text import Text

from gsurg.inspect import text
from gsurg.inspect.app import look
from gsurg.inspect.app.look import Piece, plain
from gsurg.inspect.findings import B, Findings
from gsurg.surgery.verify.metrics import worst

_BAR_WIDTH = 16


def working(what: str, share: float) -> Text:
    done = round(share * _BAR_WIDTH)
    return plain(("━" * done, look.ACCENT), ("─" * (_BAR_WIDTH - done), look.FAINT), f" {what}")


def busy(what: str, step: str) -> Text:
    return plain((what, look.ACCENT), f"  {step}")


def failed(message: str) -> Text:
    return plain(("cannot run: ", look.BAD), message.partition("\n")[0])


def verdict(findings: Findings) -> Text:
    counts, numerics = findings.counts(), findings.numerics
    pieces: list[Piece] = []
    if numerics is not None and findings.a is not None:
        lowest, count = worst(numerics.outputs), len(numerics.samples)
        figure = f": {text.snr(lowest.snr)}" if lowest and not lowest.problem else ""
        floor = "" if numerics.floor_snr is None else " (the model's floor)"
        word, style = ("agree", look.GOOD) if numerics.agree else ("differ", look.BAD)
        pieces += [(f"outputs {word}{figure}{floor}", style)]
        pieces += [(f" on {lowest.sample}" if lowest else "", look.FAINT)]
        pieces += [(f", the worst of {count}  " if count > 1 else "  ", look.FAINT)]
        kinds = Counter(each.kind for each in numerics.drifts)
        for kind in ("introduces", "inherits"):
            if kinds[kind]:
                verb = kind if kinds[kind] == 1 else kind[:-1]
                pieces += [(f"{look.DRIFT_SIGNS[kind]} {kinds[kind]:,} {verb}  ", look.DRIFT_STYLES[kind])]
    elif numerics is not None:
        pieces += [f"{text.counted(len(findings.sketches(B)), 'value')}  "]
    if numerics is not None and numerics.notes:
        pieces += [(f"{numerics.notes[-1]}  ", look.WARN)]
    if findings.b.record is not None and findings.b.path is None:
        pieces += [("--keep-stages would add the inner values  ", look.FAINT)]
    kinds_of_change = (kind for kind in ("changed", "added", "removed") if counts[kind])
    return plain(
        *pieces, *((f"{counts[kind]:,} {kind}  ", look.KIND_STYLES[kind]) for kind in kinds_of_change)
    )
