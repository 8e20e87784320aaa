"""The budget that `int8` aims at when the user names none, and the one that the check then holds it to."""

import math
from collections.abc import Sequence

from gsurg.passes._shared.lossy import budget as shared
from gsurg.passes._shared.lossy.budget import AIM, Budget, refuse_broken, report_loss
from gsurg.passes.int8.form import Int8Options
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Gauge, Runs, lowest
from gsurg.surgery.verify.hearing import Heard
from gsurg.surgery.verify.tolerance import MARGIN

DEFAULT_LIMITS = Heard(mel_gap=0.7, moved=0.02, pause_noise=3.0, flipped=0.005)
DEFAULT_SNR, _PROBABILITY_SNR = 25.0, 40.0
"""For the outputs that are not audio. Few samples show few flips, so probabilities are held to 1% instead."""
_SHARE_FOR_ARITHMETIC, _DB_UNDER_WEIGHTS = 0.7, 3.0
"""Whatever rounding the weights loses, arithmetic may add this share of a limit, in power, or this many dB."""
_SAMPLES = 4
"""The default budget is sought on this many samples, held-out ones first. The check then runs all."""
_SCATTER = 1.5
"""How much worse than those few all samples together may be."""
_FEW_TIPPED = Heard(moved=0.03, pause_noise=1.0, flipped=0.01)
"""And what may come on top, since a count over a few samples can be zero by chance."""


def open_gauge(
    program: Program, context: PassContext, request: Int8Options, feeds: Sequence[Arrays]
) -> Gauge | None:
    """Unless `min_snr` alone is the budget, every version runs with the original's durations."""
    holds_durations = request.min_snr is None or bool(request.limits)
    most = None if request.has_budget else _SAMPLES
    return shared.open_gauge(
        context,
        request.min_snr,
        feeds,
        request.limits,
        program=program,
        holds_durations=holds_durations,
        most=most,
    )


def default(gauge: Gauge) -> Budget:
    applies = gauge.hear(gauge.truth).figures()
    limits = Heard.of({name: limit for name, limit in DEFAULT_LIMITS.figures().items() if name in applies})
    points = [p for p in gauge.read(gauge.truth) if p.view == "values" and not gauge.is_audio(p.value)]
    targets = {p: _PROBABILITY_SNR if p.value in gauge.hearing.probabilities else DEFAULT_SNR for p in points}
    return Budget(gauge, targets, limits)


def relaxed(goal: Budget, floor: Runs) -> Budget:
    """Loosen the default budget, so that the loss of the weights alone leaves some of it."""
    reading, lost = goal.gauge.read(floor), goal.gauge.hear(floor).figures()
    targets = {point: min(snr, reading[point] - _DB_UNDER_WEIGHTS) for point, snr in goal.targets.items()}
    limits = {
        name: max(limit, math.hypot(lost[name] / AIM, _SHARE_FOR_ARITHMETIC * limit))
        for name, limit in goal.limits.figures().items()
        if name in lost
    }
    return Budget(goal.gauge, targets, Heard.of(limits))


def settle(context: PassContext, request: Int8Options, budget: Budget) -> None:
    """Report the loss of the version that `budget` checked last, and tell the check what to hold it to."""
    if not request.has_budget:
        refuse_broken(budget.reading, context, "set min_snr")
        context.figures["budget"] = {"snr": lowest(budget.targets), **budget.limits.figures()}
        context.heard_limits = budget.limits.times(_SCATTER).plus(_FEW_TIPPED)
    least = request.min_snr or (lowest(budget.reading) or 0) - MARGIN
    report_loss(context, budget.gauge, budget.reading, least)
