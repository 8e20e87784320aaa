"""Decides whether a candidate gives the reference's outputs. Every command that compares models asks here."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NoReturn

import numpy as np

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.edit import Edit
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.isolation import RuntimeCrash
from gsurg.surgery.samples.explorer import Explorer
from gsurg.surgery.samples.sample import Case, Gap, Sample
from gsurg.surgery.verify.decisions import HeldDecisions, is_tipped
from gsurg.surgery.verify.floor import MOST_ULPS, Floor, Measured
from gsurg.surgery.verify.metrics import (
    EXACT_SNR,
    ROUNDING_SNR,
    Comparison,
    compare_outputs,
    heavy_losses,
    spectrogram_snr,
    usual_powers,
    worst,
)
from gsurg.surgery.verify.regions import REGION_ULPS, Regions
from gsurg.surgery.verify.subject import RunResult, Subject
from gsurg.surgery.verify.tolerance import MARGIN, Tolerance
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict, differs

_BLIND_ULPS = 4
"""With no regions to compare, a floor is the only evidence, and a deep one would excuse a wrong kernel."""
_RUINED_SNR = 20.0
"""An error of a tenth of the signal, which is the size of a gross fault."""
_FAR_SNR = ROUNDING_SNR - 2 * MARGIN
"""Samples differ by about a margin, so if rounding takes one this low, hardly any other will agree."""


class Check:
    """Its methods raise BrokenPromise at the first sample that shows a fault. What they find adds up in `verdict`."""

    def __init__(
        self,
        reference: Subject,
        candidate: Subject,
        edit: Edit | None = None,
        *,
        amplifies: bool = False,
        on_sample: Callable[[str], None] | None = None,
    ) -> None:
        """`edit` pairs the inner values, where the runtime shows them. `amplifies` is what earlier checks found.

        `on_sample` is told the label of each sample that the candidate is run or judged on.
        """
        self.reference, self.edit, self._on_sample = reference, edit, on_sample or (lambda label: None)
        self.candidate = replace(candidate, names=edit.pairs) if edit else candidate
        self.verdict = Verdict()
        self.amplifies = amplifies
        """Whether the model amplifies rounding on ordinary input."""
        self.samples: list[Sample] = []
        """All that were judged."""
        self.all_rounding: set[str] = set()
        """The labels of the silent samples on which the outputs are mostly rounding error."""
        self.rounded_to: dict[tuple[str, str], float] = {}
        """The SNR of each output on the samples whose differences were shown to be rounding, by label and name."""
        self._usual: dict[str, float] = {}
        self._made_up_snr: float | None = None

    @property
    def is_far_off(self) -> bool:
        """Whether rounding has moved an output so far that every other sample is likely to differ too."""
        return any(snr < _FAR_SNR for snr in self.rounded_to.values())

    def run(self, case: Case) -> RunResult:
        self._on_sample(case.sample.label)
        try:
            return self.candidate.result(case.sample)
        except RunError as error:
            message = f"the result does not run on {case.sample.label}: {error}."
            raise BrokenPromise(
                message, self.verdict if self.verdict.previous else None, case.sample
            ) from error

    def run_all(self, cases: Sequence[Case]) -> list[RunResult]:
        self.candidate.run_ahead(case.sample for case in cases)
        return [self.run(case) for case in cases]

    def judge_all(
        self,
        cases: Sequence[Case],
        results: Sequence[Arrays],
        tolerance: Tolerance,
        *,
        excused: Collection[int] = (),
    ) -> None:
        """Record the figures of the given or typical cases, and judge all cases but those at the `excused` places."""
        deciding = [(case, each) for case, each in zip(cases, results, strict=True) if case.sample.decides]
        self._usual = usual_powers([case.outputs for case, _ in deciding])
        table = [self.compare(case, result) for case, result in zip(cases, results, strict=True)]
        self.verdict.previous = [
            each for case, row in zip(cases, table, strict=True) if case.sample.decides for each in row
        ]
        if any(case.sample.role == "typical" for case in cases):
            self._made_up_snr = tolerance.min_snr
        self.samples += [case.sample for case in cases]
        judged = []
        for index, case in enumerate(cases):
            if index + 1 < len(cases):
                self._trace_ahead(cases[index + 1].sample)
            if index not in excused:
                judged.append(self._judge(case, results[index], table[index], tolerance))
        self.verdict.leave_out(self.all_rounding)
        if tolerance.is_loss:
            heard = (each for each in judged if each[0].sample.label not in self.all_rounding)
            pairs = [(case.outputs, result) for case, result in heard if case.sample.decides]
            self.verdict.heavy_losses += heavy_losses(pairs).items()

    def judge(self, case: Case, result: Arrays, tolerance: Tolerance) -> None:
        """Judge one further case."""
        self.samples.append(case.sample)
        self.verdict.further.append(case.sample.label)
        self._judge(case, result, self.compare(case, result), tolerance)

    def judge_clip(self, case: Case, result: Arrays, tolerance: Tolerance) -> None:
        """Judge a run over a whole recording, and record its figures."""
        found = self.compare(case, result)
        self.verdict.previous += found
        if differences := tolerance.exceeded_by(found):
            self._explain(case, result, differences, tolerance)
        if tolerance.is_loss:
            self.verdict.heavy_losses += heavy_losses([(case.outputs, result)]).items()

    def explore(
        self, explorer: Explorer, tolerance: Tolerance, *, is_conversion: bool = False
    ) -> list[tuple[Case, RunResult]]:
        """Judge the samples that the change calls for. Return those of ordinary values, with their results."""
        edit, edges = self.edit, []
        changed = [(explorer.program, explorer.program.rows())]
        if edit and not is_conversion:
            changed = [
                (self.reference.program, list(edit.removed)),
                (self.candidate.program, list(edit.added)),
            ]
        for case in self._one_ahead(explorer.cases(changed, extremes=not tolerance.is_loss)):
            # Another runtime has its own limits at the very smallest sizes, and says so rather than miscompute.
            if result := self.run_further(
                case, may_refuse=is_conversion and explorer.is_shorter(case.sample)
            ):
                self.judge(case, result.outputs, tolerance)
                if case.sample.role == "edge":
                    edges.append((case, result))
        self.verdict.miss(*explorer.gaps)
        return edges

    def _one_ahead(self, cases: Iterable[Case]) -> Iterator[Case]:
        """Yield each case after the next is made, so that the two models run at the same time."""
        held: list[Case] = []
        for case in cases:
            self.candidate.run_ahead([case.sample])
            if case.sample.role == "edge":
                self._trace_ahead(case.sample)
            yield from held
            held = [case]
        yield from held

    def _trace_ahead(self, sample: Sample) -> None:
        if self.regions and self.is_far_off:
            self.regions.trace_ahead(sample)

    def run_further(self, case: Case, *, may_refuse: bool = False) -> RunResult | None:
        """Run a made-up case. Where the reference computes nothing on it, a clean error is reported and allowed."""
        try:
            return self.run(case)
        except BrokenPromise as error:
            is_empty = all(isinstance(each, np.ndarray) and not each.size for each in case.outputs.values())
            if isinstance(error.__cause__, RuntimeCrash) or not (may_refuse or is_empty):
                raise
        what = "empty input" if is_empty else "the shortest inputs"
        self.verdict.miss(
            Gap(f"{what}, which the original takes and the result refuses", "keep them from the file")
        )
        return None

    def compare(self, case: Case, result: Arrays) -> list[Comparison]:
        return compare_outputs(case.sample.label, case.outputs, result, self._usual)

    def _judge(
        self, case: Case, result: Arrays, found: list[Comparison], tolerance: Tolerance
    ) -> tuple[Case, Arrays]:
        """Return the case and the result that were compared in the end."""
        if self.candidate.program.has_free_noise() and not any(each.mismatch for each in found):
            self._note("its noise cannot be fixed in this runtime, so only shapes were compared")
            self.verdict.is_shapes_only = True
        elif tolerance.is_loss and not case.sample.decides:
            self._judge_loss_at_edge(case, result, found, tolerance)
        elif differences := tolerance.exceeded_by(found):
            # One duration may tip up and another down, which leaves the length as it was.
            may_be_tipped = is_tipped(found) or self.reference.program.decisions.durations
            if tolerance.holds_decisions and may_be_tipped and self._held and not case.sample.injected:
                return self._judge_held(case, tolerance)
            self._explain(case, result, differences, tolerance)
        return case, result

    def _judge_held(self, case: Case, tolerance: Tolerance) -> tuple[Case, Arrays]:
        try:
            held = self._held.case(case)
            result = self._with_grounds.run(held.sample)
        except RunError as error:
            message = (
                f"the result rounds otherwise on {case.sample.label}, and cannot be compared there: {error}."
            )
            raise BrokenPromise(message, self.verdict, case.sample) from error
        if differences := tolerance.exceeded_by(self.compare(held, result)):
            self.fail(case.sample, differences)
        return held, result

    def _judge_loss_at_edge(
        self, case: Case, result: Arrays, found: list[Comparison], tolerance: Tolerance
    ) -> None:
        """Fail a lossy pass on a made-up sample only if it does far worse there than on the samples like it."""
        assert tolerance.min_snr is not None
        if case.sample.role != "edge" or (is_tipped(found) and self.reference.program.decisions.results):
            return
        if any(each.mismatch == "non-finite" for each in found):
            self.verdict.miss(Gap(f"finite outputs on {case.sample.label}", "give --inputs of that size"))
            return
        # The first made-up sample is plain noise, which a calibrated model may take badly. It sets the bar.
        if self._made_up_snr is None:
            self._made_up_snr = min((each.snr for each in found if not each.mismatch), default=EXACT_SNR)
        usual = min(tolerance.min_snr, self._made_up_snr)
        if differences := Tolerance.loss(usual - MARGIN).exceeded_by(found):
            ulps = min(10 ** (-usual / 20), 0.5) / np.finfo(np.float32).eps
            if unexplained := self._measure_floor(case, result, differences, float(ulps)).unexplained:
                self.fail(case.sample, unexplained)

    def _explain(
        self, case: Case, result: Arrays, differences: list[Comparison], tolerance: Tolerance
    ) -> None:
        """Accept the differences only if rounding moves the reference as far, and each changed region is right."""
        self._on_sample((sample := case.sample).label)
        is_gross = any(not replace(each, quiet_channel=None).holds() for each in differences)
        is_ordinary = is_gross and (sample.decides or (self.amplifies and sample.role == "edge"))
        self._floor.load_ahead(sample)
        if is_ordinary and (wrong := self._first_wrong(sample, differences, tolerance)):
            self.fail(sample, differences, wrong)
        # On silence a normalisation divides rounding error by its epsilon, which says nothing of other input.
        is_blind = is_ordinary and not (sample.is_silent or self.amplifies or (self.edit and self.edit.pairs))
        floor = self._measure_floor(case, result, differences, _BLIND_ULPS if is_blind else MOST_ULPS)
        is_ruined = min(each.snr for each in differences) < _RUINED_SNR
        if floor.unexplained or (is_blind and is_ruined):
            differences = floor.unexplained or differences
            wrong = None if is_ordinary else self._first_wrong(sample, differences, tolerance)
            self.fail(sample, differences, wrong)
        # A floor this deep would excuse anything, so the regions decide on the other samples too.
        is_doubtful = is_gross and floor.snr < _RUINED_SNR and not (is_ordinary or sample.is_silent)
        if is_doubtful and (wrong := self._first_wrong(sample, differences, tolerance, MOST_ULPS)):
            self.fail(sample, differences, wrong)
        if is_ordinary and self.edit and not tolerance.is_loss:
            compared = (each for each in self.compare(case, result) if not each.problem)
            self.rounded_to |= {(sample.label, each.value): each.snr for each in compared}
        self._note_excuse(case, result, floor, is_gross=is_gross)

    def _note_excuse(self, case: Case, result: Arrays, floor: Measured, *, is_gross: bool) -> None:
        sample = case.sample
        if self._floor.step_gains:
            self._note("its integer kernels round in their own way, so it was judged to a quantization step")
        elif is_gross and sample.decides and sample.is_silent:
            self.all_rounding.add(sample.label)
            self._note(
                "on silence its outputs are mostly rounding error, so the figures leave that sample out"
            )
        elif is_gross and sample.decides:
            self._note_floor(case, result, floor)

    def _first_wrong(
        self, sample: Sample, differences: list[Comparison], tolerance: Tolerance, ulps: float = REGION_ULPS
    ) -> Comparison | None:
        if self.regions is None or sample.feedback:
            return None
        try:
            return self.regions.first_wrong(sample, tolerance, ulps)
        except RunError as error:
            output = min(differences, key=lambda each: each.snr)
            message = f"{differs(output)} Its cause could not be traced: {error}."
            raise BrokenPromise(message, self.verdict, sample, output) from error
        finally:
            self.verdict.regions = self.regions.comparisons

    def _measure_floor(
        self, case: Case, result: Arrays, differences: list[Comparison], ulps: float
    ) -> Measured:
        measured = self._floor.measure(case.sample, case.outputs, result, differences, ulps)
        if measured.unexplained and self.edit:
            ulps = min(ulps, _BLIND_ULPS)
            return self._wider_floor.measure(case.sample, case.outputs, result, measured.unexplained, ulps)
        return measured

    def _note(self, text: str) -> None:
        self.verdict.notes += [] if text in self.verdict.notes else [text]

    def _note_floor(self, case: Case, result: Arrays, floor: Measured) -> None:
        verdict, self.amplifies = self.verdict, True
        spectra = [spectrogram_snr(each, result.get(name)) for name, each in case.outputs.items()]
        verdict.spectrogram_snr = min(
            (s for s in (*spectra, verdict.spectrogram_snr) if s is not None), default=None
        )
        if verdict.floor_snr is None or floor.snr < verdict.floor_snr:
            verdict.floor_snr, verdict.floor_ulps = floor.snr, floor.ulps

    def fail(
        self, sample: Sample, outputs: Iterable[Comparison], first: Comparison | None = None
    ) -> NoReturn:
        """Report these outputs as differing. `first` is the inner value at which that starts, if it is known."""
        verdict, output = self.verdict, worst(outputs)
        verdict.previous += [] if output is None or output in verdict.previous else [output]
        first = (
            first
            or worst(each for each in verdict.regions if each.max_error and each.sample == sample.label)
            or output
        )
        assert first is not None
        own = (self.edit.pairs if self.edit else {}).get(first.value, first.value)
        rows = chain(
            (row for row in self.candidate.program.rows() if own in row.outputs),
            (row for row in self.reference.program.rows() if first.value in row.outputs),
        )
        row = next(rows, None) if self.edit else None
        lines = [differs(output) if output else f"a changed value is wrong on {sample.label}."]
        forgets = self.reference.program.updates_buffers() and not self.candidate.program.updates_buffers()
        if forgets and sample.feedback:
            lines.append(
                "The result does not update them, as no ONNX file can. Make them inputs and outputs."
            )
        elif self.edit:
            source = f", from the {row.describe()}" if row else ""
            lines.append(f"First diverging value: {first.value!r} ({first.describe()}){source}.")
        raise BrokenPromise("\n".join(lines), verdict, sample, first, row)

    @cached_property
    def _floor(self) -> Floor:
        return Floor(self.reference, self.edit, in_integers=self.candidate.program.level == "pte")

    @cached_property
    def _wider_floor(self) -> Floor:
        return Floor(self.reference, self.edit, downstream=True)

    @cached_property
    def regions(self) -> Regions | None:
        return Regions(self.reference, self.candidate, self.edit) if self.edit else None

    @cached_property
    def _held(self) -> HeldDecisions:
        return HeldDecisions(self.reference, self.candidate)

    @cached_property
    def _with_grounds(self) -> Subject:
        return self.candidate.watching(self._held.grounds, outputs=True)
