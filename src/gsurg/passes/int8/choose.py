"""Runs the job for any form: calibrates, rounds, and chooses the bits and the integer parts within a budget."""

import math
from collections import Counter
from functools import cache, partial

from gsurg.passes._shared.lossy.budget import Budget
from gsurg.passes._shared.quantization.calibration import split_samples
from gsurg.passes.int8 import budgets, report, widths
from gsurg.passes.int8.form import Form, Int8Options, Part
from gsurg.passes.int8.layers import Layer
from gsurg.passes.int8.versions import Bits, Versions, Work
from gsurg.passes.int8.weights import Weights
from gsurg.surgery.errors import CheckError, InputError, RunError
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Gauge, Runs

_MB = 1_000_000
_MOST_HARM_FOR_WORK = 4.0
"""By default, a layer stays in float if its share of the budget is this many times its share of the work."""


def quantize(form: Form, context: PassContext, request: Int8Options) -> Program | None:
    """Return the quantized model, or None if it has no weight to quantize."""
    if not form.matrices:
        context.note("found no weight to quantize")
        _check_size(context.program.size(), request, "with no weight to quantize")
        return None
    calibration, held_out = split_samples(context)
    try:
        found = form.calibrate(calibration, partial(context.progress, "measuring activations"))
        weights = Weights(form, found.steps, (8, 4) if request.max_mb and form.has_other_widths else (8,))
        weights.round_all(calibration, partial(context.progress, "rounding weights"))
    except RunError as error:
        raise InputError(f"the model does not run on the given inputs: {error}. Check --inputs.") from error

    context.progress("measuring the loss", 0)
    versions = Versions(form, weights, found.work, context)
    choice = _Choice(versions, found.work, request)
    open_gauge = partial(budgets.open_gauge, form.program, context, request, [*held_out, *calibration])
    needs_runs = context.verify or calibration or request.has_budget or request.max_mb
    gauge = open_gauge(None if request.has_budget else budgets.SEARCH_SAMPLES) if needs_runs else None
    budget = None if gauge is None else choice.fit(gauge, has_other_widths=form.has_other_widths)
    result = versions.build(choice.bits, choice.integer)
    _check_size(result.size(), request, f"once it reaches {budget}" if request.has_budget else "at 8 bits")

    report.weights(context, form, choice.bits, choice.integer, weights.calibrated, len(calibration))
    report.arithmetic(context, form, choice.work, choice.integer, is_calibrated=bool(calibration))
    if budget is None:
        return result
    if request.has_budget:
        budgets.settle_asked(context, budget, request.min_snr)
    else:
        context.progress("measuring the loss", 1)
        whole = open_gauge(None) if len(context.deciding) > budgets.SEARCH_SAMPLES else None
        budgets.settle_default(context, budget, whole or budget.gauge, result)
    if context.verify and form.name in ("operators", "weights"):
        report.speed(context, result, budget.gauge.feeds[0], has_integers=bool(choice.integer))
    return result


class _Choice:
    """Starts from 8 bits and integers throughout, and spares what does most harm."""

    def __init__(self, versions: Versions, work: Work, request: Int8Options) -> None:
        self._versions, self._request = versions, request
        self._limit = (request.max_mb or math.inf) * _MB
        self.bits: Bits = {}
        self.work, self.integer = work, list(work)

    def fit(self, gauge: Gauge, *, has_other_widths: bool) -> Budget:
        """Return the budget that the choice was fitted to."""
        request = self._request
        asked = Budget.asked(gauge, request.min_snr, request.limits) if request.has_budget else None
        goal, floor = asked or budgets.default(gauge), self._floor(gauge)
        if has_other_widths and (bits := self._bits_for(goal, floor)):
            self.bits = bits
            floor = self._floor(gauge)
            wide = [part for part in self.work if isinstance(part, Layer) and bits.get(part.matrix) == 16]
            self.work = {part: work for part, work in self.work.items() if part not in wide}

        budget = asked or budgets.relaxed(goal, floor)
        if not budget.is_met_by(floor):
            raise CheckError(
                f"{budget} is out of reach: with all arithmetic in float, {budget.shortfall()}. "
                f"Loosen it, {'raise max_mb, ' if request.max_mb else ''}or name some layers with keep=."
            )
        self.integer = self._integer_parts(budget, floor) if self.work else []
        if has_other_widths and not asked:
            spared = [
                part.matrix for part in self.work if isinstance(part, Layer) and part not in self.integer
            ]
            room = self._limit - self._versions.build(self.bits, self.integer).size()
            self.bits = widths.widen_smallest(self._versions, self.bits, spared, room)
        return budget

    def _floor(self, gauge: Gauge) -> Runs:
        """Run the model with its weights rounded, and all arithmetic in float."""
        version = self._versions.build(self.bits)
        try:
            return gauge.run(version) if self._request.min_snr else gauge.excuse_decisions(version)
        except RunError as error:
            raise CheckError(
                f"the result does not run: {error}. Leave that node alone with keep=."
            ) from error

    def _bits_for(self, goal: Budget, floor: Runs) -> Bits:
        versions, request, is_met = self._versions, self._request, goal.is_met_by(floor)
        room = self._limit - versions.size({}) if request.max_mb else math.inf
        if room < 0:
            _check_size(
                versions.size(dict.fromkeys(versions.matrices, 4)), request, "with every matrix at 4 bits"
            )
            return widths.narrow(versions, self._limit, goal, floor)
        if is_met:
            return {}
        return (
            widths.widen_until(versions, goal)
            if request.has_budget
            else widths.widen_a_few(versions, goal, room)
        )

    def _integer_parts(self, budget: Budget, floor: Runs) -> list[Part]:
        """Leave the most harmful parts in float, until the budget holds. It has then checked the choice last."""
        work, is_asked = self.work, self._request.has_budget
        build = partial(self._versions.build, self.bits)

        @cache
        def holds(spared: frozenset[Part]) -> bool:
            return budget.holds(build([part for part in work if part not in spared]))

        if is_asked and holds(frozenset()):
            return list(work)
        # A layer whose work is like no other's tends to carry the whole signal, and not one branch of many.
        alike = Counter(work.values())
        groups = [[part for part in work if (alike[work[part]] == 1) == side] for side in (True, False)]
        search = self._versions.search(
            "choosing integer layers", groups, build, work.__getitem__, budget, floor
        )
        outliers = spared = frozenset(
            () if is_asked else search.outliers(_MOST_HARM_FOR_WORK / sum(work.values()))
        )
        if not holds(outliers):
            spared = outliers.union(search.until(lambda some: holds(outliers.union(some))))
        if len(spared) == len(work):
            budget.is_met_by(floor)  # so that its last reading, which the report shows, is of this choice
        return [part for part in work if part not in spared]


def _check_size(size: int, request: Int8Options, when: str) -> None:
    if request.max_mb is not None and size > request.max_mb * _MB:
        raise CheckError(
            f"max_mb={request.max_mb:g} is out of reach: {when}, the model has {size / _MB:.4g} MB. Raise max_mb."
        )
