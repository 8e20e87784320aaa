"""Chooses what stays in float32 (`wide`): first by rule, then by measuring until the budget holds."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Protocol

from gsurg.passes._shared.floats import structure
from gsurg.passes._shared.floats.flow import Op, Value, values_of
from gsurg.passes._shared.lossy.budget import Budget, open_gauge, report_loss
from gsurg.passes._shared.lossy.keep import KEPT, select
from gsurg.passes._shared.lossy.search import SensitivitySearch
from gsurg.passes.fp16 import ranges
from gsurg.passes.fp16.plan import HalfPlan, large_weights, place
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Gauge, Reading, Switched, lowest
from gsurg.surgery.verify.hearing import Heard
from gsurg.surgery.verify.metrics import EXACT_SNR
from gsurg.surgery.verify.tolerance import MARGIN

DEFAULT_SNR = 45.0
"""The budget in dB if the user sets none. A higher one would leave more of a model in float32."""
WEIGHT_MARGIN = 3.0
"""Where rounding the weights alone misses the default, arithmetic may add as much error again: 3 dB."""
_WEIGHTS_SHARE = 0.9
"""The weights may take this much of a listener's limit, or nothing could be computed in half."""
DELICATE_PORT = "half precision would lose too much of this input or output"
_BUDGET = "the budget needs it"
_MOST_BYTES_RUN_UNASKED = 1e9
"""Running a model takes more memory than its size, so --no-verify does not run one larger than this."""
_BY_RULE_ALONE = (
    "WARNING: under --no-verify a model over 1 GB is converted by rule alone, so its values may overflow. "
    "To measure them, verify it or set min_snr"
)
_INTEGER_CASTS = ("ToInteger", "FromInteger")
_PLAIN_COST = 0.05
"""The cost of keeping any other operator in float32, where a product, which is far slower, costs 1."""


class Convertible(Protocol):
    """What the choice needs from a model, at any level."""

    program: Program
    """The model that `ops` describe."""
    ops: Sequence[Op]
    """In topological order."""

    def version(self, plan: HalfPlan) -> Program:
        """Return a copy of the model with the plan carried out."""

    def trials(self, plan: HalfPlan) -> Callable[[Set[Op]], Program | Switched]:
        """Return a way to measure what the plan loses with only some of its operators in half."""


def choose(
    level: Convertible, context: PassContext, min_snr: float | None, keep: Sequence[str] | None, limits: Heard
) -> HalfPlan:
    """Plan which operators and weights go to half precision, and report why the others do not."""
    ops = level.ops
    named = select(keep, [op.label for op in ops])
    wide = {op: KEPT for op in ops if op.label in named}
    gauge = None
    if context.verify or min_snr is not None or limits or context.program.size() <= _MOST_BYTES_RUN_UNASKED:
        gauge = open_gauge(context, min_snr, limits=limits)
    else:
        context.note(_BY_RULE_ALONE)
    peaks = ranges.peaks(level.program, ops, gauge.feeds) if gauge else {}
    unsupported = {op: "the operator has no half-precision form" for op in ops if not op.has_half}
    wide = unsupported | ranges.reasons(ops, peaks) | structure.reasons(ops) | wide
    if min_snr is None:
        # Keep an earlier run's choice. Otherwise a second run would spend the budget once more.
        wide = {op: _BUDGET for op in ops if op.was_spared} | wide
    exact = [op for op, reason in wide.items() if reason in (KEPT, structure.FRONT_END, structure.ANGLE)]
    exact += [op for op in ops if op.packs_constants]
    weights = large_weights(ops, [*exact, *filter(ranges.constant_problem, ops)])

    if gauge is None:
        plan = place(ops, set(ops) - wide.keys(), set(weights))
    else:
        fit = _BudgetFitter(level, gauge, context.program.size(), wide, weights, limits)
        plan = fit.to_default(context) if min_snr is None else fit.to(min_snr, context)
    _report(context, ops, plan, wide)
    guarded = (op for op, reason in wide.items() if reason in structure.GUARDS)
    delicate = {value.name for value in values_of(guarded)} | {
        name for name, peak in peaks.items() if not ranges.is_safe(peak)
    }
    return replace(plan, spared={op for op, reason in wide.items() if reason == _BUDGET}, delicate=delicate)


class _BudgetFitter:
    """Measures plans, and adds operators to `wide` until one meets the budget."""

    def __init__(
        self,
        level: Convertible,
        gauge: Gauge,
        size: int,
        wide: dict[Op, str],
        weights: list[Value],
        limits: Heard,
    ) -> None:
        self._limits = limits
        self._level, self._gauge, self._size, self._wide, self._weights = level, gauge, size, wide, weights

    def to_default(self, context: PassContext) -> HalfPlan:
        floor = self._gauge.read(self._gauge.excuse_decisions(self._rounded(self._weights)))
        ruined = [point for point, snr in floor.items() if snr == -EXACT_SNR]
        if ruined or self._limits:
            why = "or the result would not be finite" if ruined else "for the listener's limits"
            self._spare_weights(dict.fromkeys(ruined, 0), context, why)
            floor = self._gauge.read(self._gauge.run(self._rounded(self._weights)))
        targets = {point: min(DEFAULT_SNR, snr - WEIGHT_MARGIN) for point, snr in floor.items()}
        context.figures["weights_alone_snr"] = least = lowest(floor)
        if least is not None and least - WEIGHT_MARGIN < DEFAULT_SNR:
            context.note(
                f"rounding the weights alone gives {least:.1f} dB; min_snr= would keep some in float32"
            )
        # The user named no budget, and a CPU that runs the file in float32 makes another draw of the same loss.
        return self._widen(Budget(self._gauge, targets, self._limits), context, leeway=MARGIN)

    def to(self, min_snr: float, context: PassContext) -> HalfPlan:
        points = [point for point in self._gauge.read(self._gauge.truth) if point.view == "values"]
        # Weights get a little less than all of the budget, or nothing could be computed in half.
        self._spare_weights(dict.fromkeys(points, min_snr + 1), context, f"for min_snr={min_snr:g}")
        return self._widen(Budget.asked(self._gauge, min_snr, self._limits), context)

    def _spare_weights(self, targets: Reading, context: PassContext, why: str) -> None:
        """Keep the most harmful weights in float32, until rounding the others meets the targets."""
        budget, weights = Budget(self._gauge, targets, self._limits.times(_WEIGHTS_SHARE)), self._weights
        if budget.holds(self._rounded(weights)):
            return
        harm = budget.harm_beyond(self._gauge.truth)
        search = SensitivitySearch(
            [weights],
            lambda some: harm(self._rounded(some)),
            lambda w: w.size,
            self._size,
            partial(context.progress, "finding the sensitive weights"),
        )
        spared = set(search.until(lambda some: budget.holds(self._rounded(set(weights) - set(some)))))
        self._weights = [weight for weight in weights if weight not in spared]
        for op in self._level.ops:
            if not spared.isdisjoint(op.constants()):
                self._wide.setdefault(op, _BUDGET)
        context.note(f"{len(spared):,} of {len(weights):,} large weights stay stored in float32, {why}")

    def _widen(self, budget: Budget, context: PassContext, leeway: float = 0) -> HalfPlan:
        """Keep the most harmful operators in float32, until the plan meets the budget."""
        level = self._level
        plan = self._plan({op for op in level.ops if op not in self._wide})
        if not budget.holds(level.version(plan)):
            half, trial = plan.half, level.trials(plan)
            harm = budget.harm_beyond(self._gauge.run(trial(set())))
            risky = structure.feeding_amplifiers(level.ops)
            search = SensitivitySearch(
                [[op for op in level.ops if op in half and (op in risky) == side] for side in (True, False)],
                lambda some: harm(trial(set(some))),
                lambda op: 1 if op.is_product else _PLAIN_COST,
                self._size,
                partial(context.progress, "finding what must stay float32"),
            )
            spared = search.until(lambda some: budget.holds(level.version(self._plan(half - set(some)))))
            self._wide.update(dict.fromkeys(spared, _BUDGET))
            plan = self._plan(half - set(spared))
            if not plan.half:
                budget.holds(level.version(plan))
        least = lowest(budget.targets)
        context.figures["budget_snr"] = least
        loss = report_loss(
            context, self._gauge, budget.reading, (DEFAULT_SNR if least is None else least) - leeway
        )
        context.note(f"in true half precision the worst output is {loss}")
        return plan

    def _plan(self, allowed: Set[Op]) -> HalfPlan:
        return place(self._level.ops, allowed, set(self._weights))

    def _rounded(self, weights: Sequence[Value] | Set[Value]) -> Program:
        """Return the model with these weights rounded to half, and all arithmetic in float32."""
        return self._level.version(HalfPlan(set(), set(weights)))


def _report(context: PassContext, ops: Sequence[Op], plan: HalfPlan, wide: Mapping[Op, str]) -> None:
    products = [op for op in ops if op.is_product]
    in_half = sum(op in plan.half for op in products)
    kept = {op: wide[op] for op in ops if op in wide and op.inputs and op.kind not in _INTEGER_CASTS}
    # Products first, since only the first few reasons are printed.
    for op in sorted(kept, key=lambda op: not op.is_product):
        context.decline(op.label.name, kept[op])
    for value in values_of(ops):
        if value.is_large and value.load is not None and not ranges.fits(value):
            context.decline(value.name, "this weight does not fit into half precision")
    context.figures.update(
        products=len(products), products_in_half=in_half, float32_nodes=dict(Counter(kept.values()))
    )
    context.note(f"{in_half:,} of {len(products):,} matrix products and convolutions run in half precision")
