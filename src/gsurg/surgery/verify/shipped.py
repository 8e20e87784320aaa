"""Checks the written file as a user will run it: with the runtime's optimizer on, and on the chosen provider."""

from collections.abc import Sequence
from dataclasses import replace

from gsurg.host.steps import describe
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.onnxruntime import SHIPPED
from gsurg.surgery.samples.sample import Case, Sample, misfit
from gsurg.surgery.verify.baseline import Baseline
from gsurg.surgery.verify.check import Check
from gsurg.surgery.verify.clips import Clips
from gsurg.surgery.verify.decisions import is_tipped
from gsurg.surgery.verify.metrics import EXACT_SNR, Comparison, compare_outputs, worst
from gsurg.surgery.verify.original import Original
from gsurg.surgery.verify.subject import Drive, Subject
from gsurg.surgery.verify.tolerance import CAPTURE, MARGIN, ROUNDING, RUNTIME_MARGIN, Tolerance
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict, differs


class ShippedCheck:
    def __init__(self, check: Check, baseline: Baseline) -> None:
        """`check` has the last stage as its reference, and the file as its candidate."""
        self._check, self._baseline = check, baseline
        # The first program at the file's level shows what the optimizer does to any version.
        program, self._samples = baseline.unchanged
        self._literal, self._optimized = Subject(program), Subject(program, runtime=SHIPPED)
        self.results: list[Arrays] = []
        """What the file gave on each of the current cases."""

    def run(self, loss: Tolerance, clips: Clips) -> Verdict:
        check, original, current = self._check, self._baseline.original, self._baseline.current
        check.candidate.run_ahead(case.sample for case in [*current, *self._edges()])
        self.results = results = [check.run(case).outputs for case in current]
        table = original.compare(results)
        check.verdict.original = original.figures(table)
        excused = []
        for index, (case, result, row) in enumerate(zip(current, results, table, strict=True)):
            from_last = check.compare(case, result)
            if loss.admits(row) or ROUNDING.admits(from_last) or (loss.is_loss and not case.sample.decides):
                excused.append(index)
            elif not loss.is_loss and self._is_rounding(from_last):
                excused.append(index)
                self._note_floor(from_last, "rounding alone")
            elif self._is_optimizers_doing(self._samples[index], row):
                excused.append(index)
                self._note_floor(row, "onnxruntime's optimizer")
            elif loss.is_loss and not is_tipped(row):
                self._over_budget(case.sample, loss.exceeded_by(row), loss)
        # Where a decision has tipped, only the last stage can be compared with. It has lost as much again.
        between = Tolerance.loss(
            None if loss.min_snr is None else loss.min_snr - RUNTIME_MARGIN, holds_decisions=True
        )
        check.judge_all(current, results, between if loss.is_loss else ROUNDING, excused=excused)
        is_moved_anyway = check.verdict.floor_snr is not None
        clips.judge(check, None if is_moved_anyway else loss, from_original=loss.is_loss)

        for case in self._edges():
            self._judge_edge(case, loss)
        if not loss.is_loss:
            self._against_eager(original)
        elif (lowest := worst(check.verdict.original)) and not lowest.holds() and not lowest.problem:
            check.verdict.notes.append(
                f"the file is {lowest.snr:.1f} dB from the original, by the loss accepted above"
            )
        return check.verdict

    def _edges(self) -> Sequence[Case]:
        """No other format than ONNX has an optimizer, so there the last stage's check of these samples stands."""
        return self._baseline.edges if self._check.candidate.program.level == "onnx" else ()

    def _judge_edge(self, case: Case, loss: Tolerance) -> None:
        check, sample = self._check, case.sample
        try:
            result = check.run_further(case)
        except BrokenPromise:
            if self._takes(sample) and self._moved(sample) is None:
                return  # the optimizer breaks the unchanged model on this sample too
            raise
        if result is not None:
            found = check.compare(case, result.outputs)
            is_moved = not (loss.is_loss or ROUNDING.admits(found))
            if not (is_moved and (self._is_rounding(found) or self._is_optimizers_doing(sample, found))):
                check.judge(case, result.outputs, loss)

    def _against_eager(self, original: Original) -> None:
        file = replace(self._check.candidate, drive=Drive.hosted(original.steps))
        check = Check(Subject(original.program), file, amplifies=self._check.amplifies)
        is_fed_alike = not describe(original.steps)["before"]
        for case in original.exported:
            if result := check.run_further(case, may_refuse=case.sample.may_crash):
                found = check.compare(case, result.outputs)
                if CAPTURE.admits(found) or not (
                    is_fed_alike and self._is_optimizers_doing(case.sample, found)
                ):
                    check.judge(case, result.outputs, CAPTURE)
                self._check.verdict.end_to_end.append(case.sample.label)
        self._check.verdict.further += check.verdict.further
        self._check.verdict.miss(*check.verdict.gaps)

    def _is_rounding(self, found: Sequence[Comparison]) -> bool:
        """Tell whether the last stage's check saw rounding move each of these outputs about as far, on this sample."""
        known = self._baseline.rounded_to
        return all(
            each.snr >= known.get((each.sample, each.value), EXACT_SNR) - MARGIN
            and each.keeps_level()
            and not (each.problem or each.quiet_channel)
            for each in ROUNDING.exceeded_by(found)
        )

    def _is_optimizers_doing(self, sample: Sample, found: Sequence[Comparison]) -> bool:
        """Tell whether onnxruntime's optimizer moves the unchanged model about as far. That always runs on the CPU."""
        moved, observed = worst(self._moved(sample) or () if self._takes(sample) else ()), worst(found)
        if moved is None or observed is None:
            return False
        if moved.mismatch or observed.mismatch:
            return moved.mismatch is not None and observed.mismatch in (moved.mismatch, None)
        return (
            bool(moved.max_error)
            and observed.snr >= moved.snr - MARGIN
            and observed.keeps_level(moved.gain)
            and (not observed.quiet_channel or bool(moved.quiet_channel))
        )

    def _takes(self, sample: Sample) -> bool:
        program = self._literal.program
        return program.level == "onnx" and misfit(sample.feeds, program.signature().inputs) is None

    def _moved(self, sample: Sample) -> list[Comparison] | None:
        try:
            return compare_outputs(sample.label, self._literal.run(sample), self._optimized.run(sample), {})
        except RunError:
            return None

    def _note_floor(self, found: Sequence[Comparison], cause: str) -> None:
        verdict, lowest = self._check.verdict, min(each.snr for each in found)
        if verdict.floor_snr is None:
            verdict.notes.append(f"{cause} moves the original's outputs about as far as the file's")
        verdict.floor_snr = min(lowest, verdict.floor_snr or lowest)

    def _over_budget(self, sample: Sample, found: Sequence[Comparison], loss: Tolerance) -> None:
        first = min(found, key=lambda each: each.snr)
        raise BrokenPromise(
            f"{differs(first)} The budget is {loss.min_snr:.1f} dB.\nThe passes kept to it, but the file does not as a "
            "user runs it, with the runtime's optimizer on and on its provider. "
            "Raise min_snr, or spare the layers at fault with keep=.",
            self._check.verdict,
            sample,
            first,
        )
