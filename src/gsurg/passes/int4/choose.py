"""Quantizes a model's matrices, measures the loss, and gives 8 bits to those that a budget needs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from gsurg.passes._shared.lossy.budget import (
    Budget,
    audible,
    check_max_mb,
    open_gauge,
    refuse_broken,
    report_loss,
)
from gsurg.passes._shared.lossy.search import SensitivitySearch
from gsurg.passes._shared.quantization.calibration import record_moments, split_samples
from gsurg.passes._shared.quantization.grid import Quantized, Scheme, plain_grid, searched_grid
from gsurg.passes._shared.quantization.matrix import Matrix, Quantizable
from gsurg.passes._shared.quantization.shelf import Shelf
from gsurg.passes._shared.quantization.without_data import quantize_all
from gsurg.passes.int4.logits import report_logits
from gsurg.surgery.errors import CheckError, InputError, RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Gauge, lowest
from gsurg.surgery.verify.hearing import LIMIT_KEYS, Heard
from gsurg.surgery.verify.metrics import EXACT_SNR, HEAVY_LOSS_SNR
from gsurg.surgery.verify.tolerance import MARGIN

_MOST_SHAPE_GROUPS = 8
"""Each group costs the search one run of the model, and a large model is allowed few."""
_MB = 1_000_000


@dataclass(frozen=True)
class Int4Options:
    bits: int
    block_size: int
    symmetric: bool
    accuracy_level: int
    method: str
    embeddings: bool
    min_snr: float | None
    max_mb: float | None
    keep: Sequence[str] | None
    convolutions: bool
    limits: Heard
    for_xnnpack: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{k: v for k, v in options.items() if k not in LIMIT_KEYS}, limits=Heard.limits(options))

    @property
    def has_budget(self) -> bool:
        return self.min_snr is not None or bool(self.limits)

    @property
    def scheme(self) -> Scheme:
        return Scheme(self.bits, self.block_size, self.symmetric, self.for_xnnpack)


def quantize(level: Quantizable, context: PassContext, request: Int4Options) -> Program | None:
    """Return the quantized model, or None if it has no matrix to quantize."""
    check_max_mb(request.max_mb)
    calibration, held_out = _split(context, request.method)
    if not level.matrices:
        context.note("found no matrix to quantize")
        _check_size(context.program.size, request, "with no matrix to quantize")
        return None
    needs_runs = context.verify or request.has_budget or request.max_mb is not None
    gauge = (
        open_gauge(context, request.min_snr, [*held_out, *calibration], request.limits)
        if needs_runs
        else None
    )
    versions = _Versions(level, request, calibration, context)
    _check_size(partial(versions.size, ()), request, f"with every matrix at {request.bits} bits")

    wide: Collection[Matrix] = ()
    if gauge is not None and request.has_budget:
        budget = Budget.asked(gauge, request.min_snr, request.limits)
        wide = _widen_until(budget, versions, context)
        _check_size(partial(versions.size, wide), request, f"once it reaches {budget}")
    elif gauge is not None and request.max_mb is not None and request.bits < 8:
        wide = _widen_within(request.max_mb * _MB, versions, gauge)

    result = versions.with_wide(wide)
    context.figures.update(
        matrices=len(level.matrices), at_8_bits=[m.name for m in level.matrices if m in wide]
    )
    count = len(level.matrices)
    moved = f", {len(wide):,} of them to 8 bits for the budget" if wide else ""
    context.note(f"quantized {count:,} {'matrix' if count == 1 else 'matrices'}{moved}: {versions.method}")
    if gauge is not None:
        # The windows that were held out of a clip share their state with the others.
        apart = range(len(held_out)) if held_out and not context.sampler.clips else None
        _judge(result, gauge, context, request.min_snr, apart)
    return result


def _split(context: PassContext, method: str) -> tuple[list[Arrays], list[Arrays]]:
    """Return the user's samples to calibrate on, and those that are held out to measure the loss."""
    calibration, held_out = split_samples(context) if method in ("auto", "gptq") else ([], [])
    if method == "gptq" and not calibration:
        raise InputError("method=gptq calibrates on real inputs, and none were given. Add --inputs.")
    return calibration, held_out


class _Versions:
    """Quantizes every matrix once, and builds the model with any chosen set of them at 8 bits (`wide`)."""

    def __init__(
        self, level: Quantizable, request: Int4Options, calibration: Sequence[Arrays], context: PassContext
    ) -> None:
        self.level, self._request = level, request
        self._wide_scheme = replace(request.scheme, bits=8)
        self._narrow: dict[Matrix, Quantized] = {}
        self._wide: dict[Matrix, Quantized] = {}
        self._shelf = Shelf()
        self._original_size = context.program.size()
        may_widen = request.bits < 8 and (request.has_budget or request.max_mb)
        recorded = record_moments(level.program, level.matrices, calibration, self._narrow)
        for matrix, moments in recorded if calibration else ():
            if moments.is_usable:
                weights = matrix.load()
                self._narrow[matrix] = moments.quantize(weights, request.scheme)
                if may_widen:
                    self._wide[matrix] = moments.quantize(weights, self._wide_scheme, refit=False)

        self.method = "plain rounding" if request.method == "rtn" else "scale search, without data"
        if calibrated := len(self._narrow):
            self.method = f"GPTQ on {len(calibration):,} {'sample' if len(calibration) == 1 else 'samples'}"
            if rest := len(level.matrices) - calibrated:
                self.method += f", and scale search for the {rest:,} whose activations cannot be recorded"
        context.figures.update(calibrated_matrices=calibrated, calibration_samples=len(calibration))
        self._complete(self._narrow, level.matrices, request.scheme)

    def with_wide(self, wide: Collection[Matrix]) -> Program:
        if self._request.bits == 8:
            wide = ()
        self._complete(self._wide, wide, self._wide_scheme)
        return self.level.version(self._narrow | {matrix: self._wide[matrix] for matrix in wide})

    def size(self, wide: Collection[Matrix]) -> int:
        return self.level.size(self.with_wide(wide))

    def extra_bytes(self, matrix: Matrix) -> int:
        return matrix.packed_bytes(self._wide_scheme) - matrix.packed_bytes(self._request.scheme)

    def search(self, budget: Budget) -> SensitivitySearch[Matrix]:
        everything = set(self.level.matrices)
        harm = budget.harm_beyond(budget.gauge.run(self.with_wide(everything)))
        # Matrices of one shape tend to have one role, and to be alike in how much they matter.
        by_shape: dict[tuple[int, int], list[Matrix]] = {}
        for matrix in self.level.matrices:
            by_shape.setdefault(matrix.shape, []).append(matrix)
        groups = (
            list(by_shape.values()) if len(by_shape) <= _MOST_SHAPE_GROUPS else [list(self.level.matrices)]
        )
        return SensitivitySearch(
            groups,
            lambda some: harm(self.with_wide(everything - set(some))),
            self.extra_bytes,
            self._original_size,
        )

    def _complete(self, results: dict[Matrix, Quantized], wanted: Collection[Matrix], scheme: Scheme) -> None:
        """Quantize each wanted matrix that `results` still lacks, from its weights alone."""
        missing = [matrix for matrix in wanted if matrix not in results]
        find_grid = plain_grid if self._request.method == "rtn" else searched_grid
        results.update(quantize_all(missing, scheme, find_grid, self._shelf))


def _widen_until(budget: Budget, versions: _Versions, context: PassContext) -> set[Matrix]:
    """Choose the matrices that need 8 bits for the budget to hold."""
    if budget.holds(versions.with_wide(())):
        return set()
    best = copy(budget)
    if best.holds(versions.with_wide(versions.level.matrices)):
        return set(versions.search(budget).until(lambda some: budget.holds(versions.with_wide(some))))
    if (level := versions.level.with_float_activations()) is None:
        raise CheckError(
            f"{budget} is out of reach: with every matrix at 8 bits, {best.shortfall()}. "
            "Loosen it, or name some with keep=."
        )
    context.note(f"went to accuracy_level=1, since with rounded activations {best.shortfall()} at best")
    context.figures["accuracy_level"], versions.level = 1, level
    return _widen_until(budget, versions, context)


def _widen_within(limit: float, versions: _Versions, gauge: Gauge) -> set[Matrix]:
    """Choose the matrices that gain most from 8 bits, while the model stays under `limit` bytes."""
    matrices, narrow = versions.level.matrices, versions.with_wide(())
    room = limit - versions.level.size(narrow)
    if room >= sum(map(versions.extra_bytes, matrices)):
        wide = list(matrices)
    else:
        # Take the worst output's present SNR as the target, so that this output gains most.
        now = lowest(gauge.read(gauge.excuse_decisions(narrow)))
        budget = Budget.asked(gauge, max(now or 0, 0))
        budget.holds(narrow)
        wide = versions.search(budget).within(room)
    while wide and versions.size(wide) > limit:
        wide.pop()
    return set(wide)


def _check_size(measure: Callable[[], int], request: Int4Options, when: str) -> None:
    if request.max_mb is not None and (size := measure()) > request.max_mb * _MB:
        remedies = "a larger block_size or fp16 first"
        if not (request.embeddings or request.for_xnnpack):
            remedies = f"embeddings=true, {remedies}"
        raise CheckError(
            f"max_mb={request.max_mb:g} is out of reach: {when}, the model has {size / _MB:.4g} MB. "
            f"Raise max_mb, or try {remedies}."
        )


def _judge(
    result: Program, gauge: Gauge, context: PassContext, min_snr: float | None, held_out: Sequence[int] | None
) -> None:
    try:
        runs = gauge.excuse_decisions(result)
    except RunError as error:
        raise CheckError(f"the result does not run: {error}. Leave that node alone with keep=.") from error
    reading = gauge.read(runs)
    if min_snr is None:
        refuse_broken(reading, context, "set min_snr or bits=8")
    checked = runs if held_out is None else {sample: runs[sample] for sample in held_out}
    least = min_snr or (lowest(reading) or 0) - MARGIN
    shown = gauge.read(checked)
    loss = report_loss(context, gauge, shown, least)
    samples = "sample" if len(checked) == 1 else "samples"
    where = "" if held_out is None else f" on {len(checked)} held-out {samples}"
    context.note(f"the worst output{where} is {loss}")
    if min_snr is None and min(audible(shown).values(), default=EXACT_SNR) < HEAVY_LOSS_SNR:
        calibrate = "Give real --inputs to calibrate on, or set" if context.sampler.is_made_up else "Set"
        context.note(
            f"WARNING: under {HEAVY_LOSS_SNR:g} dB, the loss is likely to show. {calibrate} min_snr, "
            "which moves the most sensitive matrices to 8 bits"
        )
    report_logits(context, gauge.truth, checked)
