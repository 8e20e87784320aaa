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
from gsurg.surgery.verify.hearing import USUAL_LIMITS, Heard
from gsurg.surgery.verify.tolerance import MARGIN

DEFAULT_SNR, _PROBABILITY_SNR = 25.0, 40.0
"""For the outputs that are not audio. Few samples show few flips, so probabilities are held to 1% instead."""
_SHARE_FOR_ARITHMETIC, _DB_UNDER_WEIGHTS = 0.7, 3.0
"""Beyond the loss from rounding the weights, integer arithmetic may add this share of a listener's limit (summed
in power), or lower an SNR by this many dB."""
SEARCH_SAMPLES = 4
"""The default budget is sought on this many samples, held-out ones first. The result is then measured on all."""
_SCATTER, _FEW_TIPPED = 1.25, Heard(moved=0.01, pause_noise=0.5, flipped=0.005)
"""The check allows this factor on the measured figures, plus these margins. The runtime's optimizer changes how
values round, so the written file's loss is alike but not the same."""


def open_gauge(
    program: Program, context: PassContext, request: Int8Options, feeds: Sequence[Arrays], most: int | None
) -> Gauge | None:
    """Unless `min_snr` alone is the budget, every version runs with the original's durations."""
    holds_durations = request.min_snr is None or bool(request.limits)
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
    limits = Heard.of({name: limit for name, limit in USUAL_LIMITS.figures().items() if name in applies})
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


def settle_default(context: PassContext, budget: Budget, gauge: Gauge, result: Program) -> None:
    """Measure the result on all of this gauge's samples, and tell the check what to hold it to."""
    runs = gauge.excuse_decisions(result)
    reading, heard = gauge.read(runs), gauge.hear(runs).figures()
    refuse_broken(reading, context, "set min_snr")
    context.figures["budget"] = {"snr": lowest(budget.targets), **budget.limits.figures()}
    limits = {
        name: max(limit, heard[name]) for name, limit in budget.limits.figures().items() if name in heard
    }
    context.heard_limits = Heard.of(limits).times(_SCATTER).plus(_FEW_TIPPED)
    report_loss(context, gauge, reading, (lowest(reading) or 0) - MARGIN)


def settle_asked(context: PassContext, budget: Budget, min_snr: float | None) -> None:
    """Report the loss of the version that the user's budget checked last."""
    report_loss(context, budget.gauge, budget.reading, min_snr or (lowest(budget.reading) or 0) - MARGIN)
