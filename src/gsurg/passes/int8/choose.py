"""Chooses each matrix's bits and the parts that compute in integers, within a budget."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from gsurg.passes._shared.lossy.budget import Budget
from gsurg.passes._shared.lossy.search import SensitivitySearch
from gsurg.passes._shared.quantization.calibration import split_samples
from gsurg.passes._shared.quantization.matrix import Matrix
from gsurg.passes.int8 import budgets, report
from gsurg.passes.int8.form import Form, Int8Options, Part
from gsurg.passes.int8.layers import Layer
from gsurg.passes.int8.weights import Weights, scheme_for
from gsurg.surgery.errors import CheckError, InputError, RunError
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Gauge, Runs

_T = TypeVar("_T")
Bits = dict[Matrix, int]
"""The matrices that have another width than 8."""
_MB = 1_000_000
_SPARE_BYTES_PER_WEIGHT, _SPARE_BYTES = 0.04, 80_000
"""What the default budget may spend on 16-bit matrices: for each weight, or in all if a small model misses it."""
_MOST_HARM_FOR_WORK = 4.0
"""By default, a layer stays in float if its share of the budget is this many times its share of the work."""


def quantize(form: Form, context: PassContext, request: Int8Options) -> Program | None:
    """Return the quantized model, or None if it has no weight to quantize."""
    if not form.matrices:
        context.note("found no weight to quantize")
        _check_size(context.program.size(), request, "with no weight to quantize")
        return None
    calibration, held_out = split_samples(context)
    may_narrow = request.max_mb is not None and form.has_other_widths
    try:
        found = form.calibrate(calibration, partial(context.progress, "measuring activations"))
        weights = Weights(form, found.steps, (8, 4) if may_narrow else (8,))
        weights.round_all(calibration, partial(context.progress, "rounding weights"))
    except RunError as error:
        raise InputError(f"the model does not run on the given inputs: {error}. Check --inputs.") from error

    needs_runs = context.verify or calibration or request.has_budget or request.max_mb is not None
    open_gauge = partial(budgets.open_gauge, form.program, context, request, [*held_out, *calibration])
    gauge = open_gauge(None if request.has_budget else budgets.SEARCH_SAMPLES) if needs_runs else None
    if gauge is None and may_narrow:
        raise InputError(
            "max_mb needs a model that runs, to find its least sensitive weights. Give --inputs."
        )
    search = _Search(form, weights, found.work, context, request)
    budget = search.run(gauge) if gauge else None
    result = search.version(search.bits, search.integer)
    _check_size(
        result.size(), request, f"once it reaches {budget}" if request.has_budget else "at its smallest"
    )

    report.choices(
        context, form, search.bits, search.work, search.integer, weights.calibrated, len(calibration)
    )
    if budget is not None and request.has_budget:
        budgets.settle_asked(context, budget, request.min_snr)
    elif budget is not None:
        context.progress("measuring the loss", 1)
        whole = open_gauge(None) if len(context.deciding) > budgets.SEARCH_SAMPLES else None
        budgets.settle_default(context, budget, whole or budget.gauge, result)
    if context.verify and gauge is not None and form.name in ("operators", "weights"):
        report.speed(context, result, gauge.feeds[0], has_integers=bool(search.integer))
    return result


class _Search:
    """Starts from 8 bits and integers throughout, and spares what does most harm."""

    def __init__(
        self,
        form: Form,
        weights: Weights,
        work: Mapping[Part, float],
        context: PassContext,
        request: Int8Options,
    ) -> None:
        self._form, self._weights, self.work, self._context, self._request = (
            form,
            weights,
            work,
            context,
            request,
        )
        self._limit = (request.max_mb or math.inf) * _MB
        self.bits: Bits = {}
        self.integer: Collection[Part] = list(work)

    def version(self, bits: Bits, integer: Collection[Part] = ()) -> Program:
        widths = ((matrix, bits.get(matrix, 8)) for matrix in self._form.matrices)
        return self._form.version(
            {m: self._weights.rounded[b][m] for m, b in widths if b != 16}, dict.fromkeys(integer)
        )

    def run(self, gauge: Gauge) -> Budget:
        """Return the budget that the result was held to."""
        request = self._request
        self._context.progress("measuring the loss", 0)
        asked = Budget.asked(gauge, request.min_snr, request.limits) if request.has_budget else None
        goal = asked or budgets.default(gauge)
        floor = self._floor(gauge)
        is_met = goal.is_met_by(floor)
        if self._form.has_other_widths:
            room = self._limit - self._size({}) if request.max_mb else math.inf
            if room < 0:
                self._narrow(goal, floor)
            elif not is_met:
                self._widen(goal, room)
            floor = self._floor(gauge) if self.bits else floor
        self.work = {
            p: w for p, w in self.work.items() if not isinstance(p, Layer) or self.bits.get(p.matrix) != 16
        }
        self.integer = list(self.work)
        budget = asked or budgets.relaxed(goal, floor)
        if not budget.is_met_by(floor):
            raise CheckError(
                f"{budget} is out of reach: with all arithmetic in float, {budget.shortfall()}. "
                f"Loosen it, {'raise max_mb, ' if request.max_mb else ''}or name some layers with keep=."
            )
        if self.work:
            self._choose_integer(budget, floor)
        if self._form.has_other_widths and not asked:
            self._widen_spared()
        return budget

    def _floor(self, gauge: Gauge) -> Runs:
        """Run the model with its weights rounded, and all arithmetic in float."""
        try:
            version = self.version(self.bits)
            return gauge.run(version) if self._request.min_snr else gauge.excuse_decisions(version)
        except RunError as error:
            raise CheckError(
                f"the result does not run: {error}. Leave that node alone with keep=."
            ) from error

    def _narrow(self, goal: Budget, floor: Runs) -> None:
        """Drop the least sensitive matrices to 4 bits, until the model fits."""
        matrices = self._form.matrices

        def saving(matrix: Matrix) -> int:
            return matrix.packed_bytes(scheme_for(matrix, 8)) - matrix.packed_bytes(scheme_for(matrix, 4))

        def without(spared: Collection[Matrix]) -> Bits:
            return {matrix: 4 for matrix in matrices if matrix not in spared}

        smallest = self._size(without(()))
        _check_size(smallest, self._request, "with every matrix at 4 bits")
        # Small matrices are as sensitive as large ones, and save little, so they are weighed apart.
        is_large = {
            matrix: matrix.size * len(matrices) > sum(each.size for each in matrices) / 2
            for matrix in matrices
        }
        groups = [[matrix for matrix in matrices if is_large[matrix] == side] for side in (True, False)]
        search = self._search(
            "choosing 4-bit weights",
            groups,
            goal,
            floor,
            lambda some: self.version(dict.fromkeys(some, 4)),
            saving,
        )
        spared = search.within(self._limit - smallest)
        while spared and self._size(without(spared)) > self._limit:
            spared.pop()
        self.bits = without(spared)

    def _widen(self, goal: Budget, room: float) -> None:
        """Keep the most sensitive matrices in 16 bits: as many as the user's budget needs, or else a few."""
        matrices = self._form.matrices

        def rounding_only(some: Collection[Matrix]) -> Program:
            return self.version({matrix: 16 for matrix in matrices if matrix not in some})

        search = self._search(
            "choosing 16-bit weights",
            [matrices],
            goal,
            goal.gauge.truth,
            rounding_only,
            lambda matrix: matrix.size,
        )
        if self._request.has_budget:
            spared = search.until(lambda some: goal.holds(self.version(dict.fromkeys(some, 16))))
        else:
            needed = search.until(lambda _: True)
            spared = [m for m in search.within(min(room, max(self._allowance(), _SPARE_BYTES))) if m in needed]
        self.bits = dict.fromkeys(spared, 16)

    def _choose_integer(self, budget: Budget, floor: Runs) -> None:
        """Keep the most harmful parts in float, until the budget holds."""
        work, is_asked = self.work, self._request.has_budget

        @cache
        def holds(spared: frozenset[Part]) -> bool:
            self.integer = [part for part in work if part not in spared]
            return budget.holds(self.version(self.bits, self.integer))

        if is_asked and holds(frozenset()):
            return
        # A layer whose work is like no other's tends to carry the whole signal, and not one branch of many.
        alike = Counter(work.values())
        groups = [[part for part in work if (alike[work[part]] == 1) == side] for side in (True, False)]
        search = self._search(
            "choosing integer layers",
            groups,
            budget,
            floor,
            lambda some: self.version(self.bits, some),
            work.get,
        )
        outliers = frozenset(() if is_asked else search.outliers(_MOST_HARM_FOR_WORK / sum(work.values())))
        if not holds(outliers) and len(search.until(lambda some: holds(outliers.union(some)))) == len(work):
            self.integer = []
            budget.is_met_by(floor)

    def _widen_spared(self) -> None:
        """Give 16 bits to the matrices of the layers that proved too sensitive for integers, smallest first."""
        room = min(self._allowance(), self._limit - self.version(self.bits, self.integer).size())
        spared = [part.matrix for part in self.work if isinstance(part, Layer) and part not in self.integer]
        for matrix in sorted(spared, key=lambda matrix: matrix.size):
            if matrix not in self.bits and (room := room - matrix.size) >= 0:
                self.bits[matrix] = 16

    def _allowance(self) -> float:
        """Count the bytes that the default budget may still spend on 16-bit matrices."""
        spent = sum(matrix.size for matrix, bits in self.bits.items() if bits == 16)
        return _SPARE_BYTES_PER_WEIGHT * sum(matrix.size for matrix in self._form.matrices) - spent

    def _search(
        self,
        text: str,
        groups: Sequence[Sequence[_T]],
        budget: Budget,
        base: Runs,
        with_loss_in: Callable[[Collection[_T]], Program],
        cost: Callable[[_T], Any],
    ) -> SensitivitySearch[_T]:
        harm, size = budget.harm_beyond(base, most_samples=1), self._context.program.size()
        progress = partial(self._context.progress, text)
        return SensitivitySearch(groups, lambda some: harm(with_loss_in(some)), cost, size, progress)

    def _size(self, bits: Bits) -> int:
        """Measure the larger of the two extremes, since the parts in integers are not yet known."""
        return max(self.version(bits, integer).size() for integer in ((), self.work))


def _check_size(size: int, request: Int8Options, when: str) -> None:
    if request.max_mb is not None and size > request.max_mb * _MB:
        raise CheckError(
            f"max_mb={request.max_mb:g} is out of reach: {when}, the model has {size / _MB:.4g} MB. Raise max_mb."
        )
