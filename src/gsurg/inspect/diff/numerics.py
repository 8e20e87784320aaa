"""Decides whether two models agree, and finds where they part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from gsurg.host.steps import describe
from gsurg.inspect.diff import blame, resemblance
from gsurg.inspect.diff.drift import Drift, Trace, measure
from gsurg.inspect.diff.matching import Matching
from gsurg.inspect.diff.sides import Side, Trial, own_steps
from gsurg.inspect.diff.sketch import as_audio, has_audio
from gsurg.inspect.diff.tracing import OnProgress, Survey, survey
from gsurg.surgery.errors import RunError
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.verify import conversion
from gsurg.surgery.verify.floor import Run, measure_floor
from gsurg.surgery.verify.metrics import ROUNDING_SNR, Comparison, compare_runs, worst
from gsurg.surgery.verify.verdict import Verdict

_NUDGED_TYPES = ("float16", "float32", "float64")
_AS_TELLING = 20.0
"""A sample within this many dB of the worst shows the fault as well, and the first ones are the richest."""


@dataclass
class Numerics:
    """A comparison of two stages, or a survey of one, which is then B."""

    matching: Matching
    samples: list[str] = field(default_factory=list)
    sample: str = ""
    """The one that the inner values are from."""
    outputs: list[Comparison] = field(default_factory=list)
    """The worst of each, over all samples."""
    drifts: list[Drift] = field(default_factory=list)
    surveys: tuple[Survey, Survey] = field(default_factory=lambda: (Survey(), Survey()))
    audio: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """Both sides of the outputs that look like sound, after the host steps."""
    sample_rate: int | None = None
    agree: bool = False
    floor_snr: float | None = None
    notes: list[str] = field(default_factory=list)

    def first_divergence(self) -> Drift | None:
        """The first node that introduces an error, or else the first value in which small ones have added up."""
        found = next((each for each in self.drifts if each.kind == "introduces"), None)
        if found is not None or self.floor_snr is not None or all(each.holds() for each in self.outputs):
            return found
        beyond = (each for each in self.drifts if not replace(each.total, rounding=ROUNDING_SNR).holds())
        output = next(each for each in self.outputs if not each.holds())
        as_drift = Drift(output.value, self.matching.to_b.get(output.value, output.value), output, None)
        return next(chain((each for each in self.drifts if each.kind != "agrees"), beyond), as_drift)


def judge_outputs(trials: Sequence[Trial]) -> list[list[Comparison]]:
    labels, references, results = zip(*((t.label, t.reference, t.result) for t in trials), strict=True)
    return compare_runs(labels, references, results)


class DivergenceSearch:
    def __init__(
        self, a: Side, b: Side, matching: Matching, trials: Sequence[Trial], budget: int, progress: OnProgress
    ) -> None:
        self._a, self._b, self._matching = a, b, matching
        self._trials, self._budget, self._progress = trials, budget, progress
        self._table = judge_outputs(trials)

    def run(self, min_snr: float | None, sample: int | None) -> Numerics:
        """Looks inside on the given sample, or else on one where the outputs differ."""
        failing = [i for i, row in enumerate(self._table) if not all(each.holds(min_snr) for each in row)]
        chosen = self._most_telling(failing) if sample is None else sample % len(self._trials)
        found = self._trace(chosen)
        found.agree = not failing
        if failing and not any(trial.failure for trial in self._trials):
            found = self._against_floor(found, chosen, failing, keep=sample is not None)
        found.notes += [trial.failure for trial in self._trials if trial.failure][:1]
        return found

    def _most_telling(self, failing: Sequence[int]) -> int:
        """Among the samples that show the difference, the first that is long enough to be heard."""
        lowest = {index: min(each.snr for each in self._table[index]) for index in failing}
        telling = [index for index, snr in lowest.items() if snr <= min(lowest.values()) + _AS_TELLING]
        candidates = telling or range(len(self._trials))
        return min(candidates, key=lambda index: not has_audio(self._trials[index].reference))

    def _trace(self, index: int) -> Numerics:
        trial, a, b = self._trials[index], self._a, self._b
        first, second = [
            Trace(
                side.program,
                feeds,
                survey(side.program, feeds, self._budget, self._step(f"running {role}", trial)),
            )
            for side, feeds, role in zip((a, b), trial.feeds, "AB", strict=True)
        ]
        surveys = first.survey, second.survey
        # Within a run, a name keeps its meaning.
        trust_names = a.snapshot.record is not None and a.snapshot.level == b.snapshot.level
        rows = a.snapshot.rows, b.snapshot.rows
        matching = resemblance.refine(*rows, surveys, self._matching, trust_names=trust_names)
        drifts = measure(first, second, matching, trial.label, self._budget, self._step("comparing", trial))
        if false := blame.false_pairs(a.snapshot, b.snapshot, matching, drifts):
            for name in false:
                matching.drop(name)
            again = self._step("comparing again", trial)
            drifts = measure(first, second, matching, trial.label, self._budget, again)

        outputs = [worst(column) or column[0] for column in zip(*self._table, strict=True)]
        audio = {
            name: (as_audio(value), as_audio(trial.result.get(name)))
            for name, value in trial.reference.items()
        }
        return Numerics(
            matching,
            [each.label for each in self._trials],
            trial.label,
            outputs,
            drifts,
            surveys,
            {name: waves for name, waves in audio.items() if waves[0] is not None},
            notes=[
                f"{role}: {each.stopped}" for role, each in zip("AB", surveys, strict=True) if each.stopped
            ],
        )

    def _against_floor(self, found: Numerics, traced: int, failing: list[int], *, keep: bool) -> Numerics:
        """The model's floor excuses a difference only if no node introduces one, on any failing sample."""
        if _has_culprit(found):
            return found
        self._progress("measuring the model's floor", 0.0)
        if (floor := self._floor(found, [self._trials[index] for index in failing])) is None:
            return found
        for index in failing:
            if index != traced and found.drifts and _has_culprit(other := self._trace(index)):
                return found if keep else other
        found.agree, found.floor_snr = True, floor
        return found

    def _floor(self, found: Numerics, trials: Sequence[Trial]) -> float | None:
        program, sketches = self._a.program, found.surveys[0].sketches
        # A floor is measured on A's own outputs, which its host steps would hide.
        if program.level == "pte" or describe(own_steps(self._a, self._b)[0])["after"]:
            return None
        runs = [Run(Sample(t.label, t.feeds[0]), t.feeds[0], t.reference, t.result) for t in trials]
        try:
            if not found.drifts:
                verdict = Verdict(previous=found.outputs)
                return verdict.floor_snr if conversion.within_floor(program, runs, verdict) else None
            inexact = [d.a for d in found.drifts if d.own and d.own.max_error and d.a in sketches]
            nudged = {n: np.zeros(0, sketches[n].type) for n in inexact if sketches[n].type in _NUDGED_TYPES}
            floor = measure_floor(program, nudged, runs)
        except RunError:
            return None
        return floor.distance.snr if floor.reached else None

    def _step(self, what: str, trial: Trial) -> Callable[[float], None]:
        return lambda share: self._progress(f"{what} on {trial.label}", share)


def _has_culprit(found: Numerics) -> bool:
    """Half precision is a loss, and no rounding that a floor could excuse."""
    return any(
        each.own is None or not (each.total.holds() or each.own.holds()) or each.own.rounding != ROUNDING_SNR
        for each in found.drifts
        if each.total.max_error or each.total.problem
    )
