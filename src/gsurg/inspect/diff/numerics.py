"""Decides whether two models agree, and finds where they part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from gsurg.inspect.diff import resemblance
from gsurg.inspect.diff.drift import Drift, Trace, measure
from gsurg.inspect.diff.false_pairs import false_pairs
from gsurg.inspect.diff.matching import Matching
from gsurg.inspect.diff.sides import Pairing, Trial, compare_trials
from gsurg.inspect.diff.sketch import as_audio, has_audio
from gsurg.inspect.diff.tracing import OnProgress, Survey, survey
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.edit import Edit
from gsurg.surgery.samples.sample import Case, Gap
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.verify.check import Check
from gsurg.surgery.verify.clips import Clips
from gsurg.surgery.verify.hearing import NO_LIMITS, Heard
from gsurg.surgery.verify.inside import look_inside
from gsurg.surgery.verify.listening import listen
from gsurg.surgery.verify.metrics import ROUNDING_SNR, Comparison, worst
from gsurg.surgery.verify.tolerance import Tolerance
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict, open_gaps

_AS_TELLING = 20.0
"""A made-up sample within this many dB of the worst shows the fault as well, and the first ones are the richest."""


@dataclass
class Numerics:
    """A comparison of two stages, or a survey of one, which is then B."""

    matching: Matching
    samples: list[str] = field(default_factory=list)
    sample: str = ""
    """The sample that the inner values are from."""
    outputs: list[Comparison] = field(default_factory=list)
    """The worst comparison of each output, over all samples."""
    drifts: list[Drift] = field(default_factory=list)
    surveys: tuple[Survey, Survey] = field(default_factory=lambda: (Survey(), Survey()))
    audio: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """Both sides of the outputs that look like sound, after the host steps."""
    sample_rate: int | None = None
    agree: bool = False
    floor_snr: float | None = None
    heard: Heard = NO_LIMITS
    notes: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    fault: Comparison | None = None
    """Where the models part on a sample that cannot be traced, such as a run of many steps."""

    def first_divergence(self) -> Drift | None:
        """Find the first node that introduces an error, or else the first value in which small ones have added up."""
        if self.fault is not None:
            return Drift(
                self.fault.value,
                self.matching.to_b.get(self.fault.value, self.fault.value),
                self.fault,
                self.fault,
            )
        found = next((each for each in self.drifts if each.kind == "introduces"), None)
        if found is not None or self.floor_snr is not None or all(each.holds() for each in self.outputs):
            return found
        beyond = (each for each in self.drifts if not replace(each.total, rounding=ROUNDING_SNR).holds())
        output = next(each for each in self.outputs if not each.holds())
        as_drift = Drift(output.value, self.matching.to_b.get(output.value, output.value), output, None)
        return next(chain((each for each in self.drifts if each.kind != "agrees"), beyond), as_drift)


class DivergenceSearch:
    """Has the check decide whether two models agree, and traces every value of both on a sample that shows why."""

    def __init__(
        self, pairing: Pairing, matching: Matching, sampler: Sampler, tolerance: Tolerance, budget: int
    ) -> None:
        self._pairing, self._matching, self._sampler, self._budget = pairing, matching, sampler, budget
        self._tolerance = tolerance
        self._trials = list(pairing.trials)
        self._table = compare_trials(self._trials)
        self._decided: tuple[Verdict, BrokenPromise | None] | None = None

    def run(self, sample: int | None, progress: OnProgress) -> Numerics:
        """Look inside on the given sample, or else on one where the outputs differ."""
        self._progress = progress
        failing = [index for index, row in enumerate(self._table) if not self._tolerance.admits(row)]
        found = self._trace(self._most_telling(failing) if sample is None else sample % len(self._trials))
        if failure := next((trial.failure for trial in self._trials if trial.failure), None):
            return replace(found, notes=[*found.notes, failure])
        try:
            found.heard = self._heard
        except RunError as error:
            if self._tolerance.heard:  # otherwise the check below says what fails
                return replace(
                    found, notes=[*found.notes, f"a recording cannot be played through both: {error}."]
                )
        if self._tolerance.heard:
            return self._judged_by_ear(found)
        if self._decided is None:
            self._decided = self._decide(found)
            shown = self._show(self._decided[1])
            if (
                shown is not None
                and sample is None
                and (shown not in failing or found.first_divergence() is None)
            ):
                found = replace(self._trace(shown), heard=found.heard)
        verdict, fault = self._decided
        found.agree = fault is None and not verdict.is_shapes_only
        if fault is None:
            found.floor_snr, found.gaps = verdict.floor_snr, open_gaps([verdict])
            found.notes += verdict.notes if verdict.is_shapes_only else []
        elif self._tolerance.admits(found.outputs):
            found.fault, found.notes = fault.first, [*found.notes, *str(fault).splitlines()]
        clips = {sample.label for sample in self._sampler.clips}
        played = [each for each in verdict.previous if each.sample in clips]
        found.outputs = [
            worst([own, *(c for c in played if c.value == own.value)]) or own for own in found.outputs
        ]
        return found

    @property
    def pairing(self) -> Pairing:
        return self._pairing

    def trial(self, label: str) -> Trial:
        return next(each for each in self._trials if each.case.sample.label == label)

    @cached_property
    def _heard(self) -> Heard:
        pairing = self._pairing
        cases, results = pairing.cases, [trial.result for trial in pairing.trials]
        if clips := self._sampler.clips:
            cases = [Case(each, pairing.reference.run(each)) for each in clips]
            results = [pairing.candidate.run(each) for each in clips]
        return listen(pairing.reference, pairing.candidate, cases, results)

    def _judged_by_ear(self, found: Numerics) -> Numerics:
        """Hold audio and probabilities to the listener's limits, and every other output to the SNR."""
        limits, heard = self._tolerance.heard, found.heard
        by_ear = {
            *(heard.waves if limits.mel_gap is not None else ()),
            *(heard.probabilities if limits.flipped is not None else ()),
        }
        # Another length is excused only where the durations were held for the measure, and their share is limited.
        excused = (None, "shape") if limits.moved is not None and heard.moved else (None,)
        others = [
            each
            for row in self._table
            for each in row
            if each.value not in by_ear or each.mismatch not in excused
        ]
        problems = heard.over(limits)
        found.agree = not problems and self._tolerance.admits(others)
        found.notes += [f"{problem}." for problem in problems]
        found.gaps = [
            Gap("further sizes and values, on which a listener's limits are not judged", "give --inputs")
        ]
        return found

    def _decide(self, traced: Numerics) -> tuple[Verdict, BrokenPromise | None]:
        pairing, a, b = self._pairing, self._pairing.a.snapshot, self._pairing.b.snapshot
        self._progress("checking further samples", 0.0)
        edit = None if "pte" in (a.level, b.level) else Edit.between(a.rows, b.rows, _alike_pairs(traced))
        check, is_conversion = Check(pairing.reference, pairing.candidate, edit), a.level != b.level
        try:
            check.judge_all(pairing.cases, [trial.result for trial in pairing.trials], self._tolerance)
            Clips(self._sampler.clips, pairing.reference).judge(check, self._tolerance)
            explorer = self._sampler.explorer(pairing.source.program, pairing.run_reference, pairing.cases)
            check.explore(explorer, self._tolerance, is_conversion=is_conversion)
            if pairing.source is pairing.a and not (is_conversion or pairing.is_fed_from_inside):
                look_inside(check, explorer, self._tolerance)
        except BrokenPromise as fault:
            return check.verdict, fault
        return check.verdict, None

    def _show(self, fault: BrokenPromise | None) -> int | None:
        """Return the place of a fault's sample among the trials, adding it if it is new and can be traced."""
        if (
            fault is None
            or fault.sample is None
            or fault.sample.injected
            or fault.sample.feedback
            or fault.sample.may_crash
        ):
            return None
        labels = [trial.case.sample.label for trial in self._trials]
        if fault.sample.label in labels:
            return labels.index(fault.sample.label)
        self._trials.append(
            self._pairing.trial(Case(fault.sample, self._pairing.run_reference(fault.sample)))
        )
        self._table = compare_trials(self._trials)
        return len(labels)

    def _most_telling(self, failing: Sequence[int]) -> int:
        """Pick, among the samples that show the difference, the first that is long enough to be heard."""
        lowest = {index: min(each.snr for each in self._table[index]) for index in failing}
        margin = _AS_TELLING if self._sampler.is_made_up else 0.0
        telling = [index for index, snr in lowest.items() if snr <= min(lowest.values()) + margin]
        candidates = telling or range(len(self._trials))
        return min(candidates, key=lambda index: not has_audio(self._trials[index].case.outputs))

    def _trace(self, index: int) -> Numerics:
        trial, a, b = self._trials[index], self._pairing.a, self._pairing.b
        label = trial.case.sample.label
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
        drifts = measure(first, second, matching, label, self._budget, self._step("comparing", trial))
        if false := false_pairs(a.snapshot, b.snapshot, matching, drifts):
            for name in false:
                matching.drop(name)
            again = self._step("comparing again", trial)
            drifts = measure(first, second, matching, label, self._budget, again)

        outputs = [worst(column) or column[0] for column in zip(*self._table, strict=True)]
        audio = {
            name: (as_audio(value), as_audio(trial.result.get(name)))
            for name, value in trial.case.outputs.items()
        }
        return Numerics(
            matching,
            [each.case.sample.label for each in self._trials],
            label,
            outputs,
            drifts,
            surveys,
            {name: waves for name, waves in audio.items() if waves[0] is not None},
            notes=[
                f"{role}: {each.stopped}" for role, each in zip("AB", surveys, strict=True) if each.stopped
            ],
        )

    def _step(self, what: str, trial: Trial) -> Callable[[float], None]:
        return lambda share: self._progress(f"{what} on {trial.case.sample.label}", share)


def _alike_pairs(traced: Numerics) -> dict[str, str]:
    """Keep the matched values that can stand in for each other: those of one type and shape."""
    first, second = (survey.sketches for survey in traced.surveys)
    pairs = traced.matching.to_b.items()
    return {
        a: b
        for a, b in pairs
        if a not in first
        or b not in second
        or (first[a].type, first[a].shape) == (second[b].type, second[b].shape)
    }
