"""Follows a run from stage to stage, and holds each stage to what its pass promised."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gsurg.host.steps import Steps, describe, nest
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.formats.onnx.limits import WHOLE_MB
from gsurg.surgery.graph.edit import Edit
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.background import Task
from gsurg.surgery.runtimes.onnxruntime import SHIPPED
from gsurg.surgery.runtimes.session import Runtime, Session
from gsurg.surgery.samples.invent import is_informative
from gsurg.surgery.samples.sample import Case, Gap, Sample, misfit
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.verify import interfaces
from gsurg.surgery.verify.baseline import Baseline, cases_of
from gsurg.surgery.verify.check import Check
from gsurg.surgery.verify.clips import Clips
from gsurg.surgery.verify.inside import look_inside
from gsurg.surgery.verify.listening import from_original, hold, of_stage
from gsurg.surgery.verify.metrics import Comparison, worst
from gsurg.surgery.verify.original import Original
from gsurg.surgery.verify.shipped import ShippedCheck
from gsurg.surgery.verify.subject import Drive, RunResult, Subject
from gsurg.surgery.verify.tolerance import CAPTURE, ROUNDING, RUNTIME_MARGIN, Tolerance
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict

if TYPE_CHECKING:
    from gsurg.surgery.run.context import PassContext

_WHOLE_FILE = Gap(
    "the file loaded whole, since to save memory it was run a few layers at a time",
    f"set {WHOLE_MB} above its size",
)


class Verifier:
    """Each `check` method raises BrokenPromise, or else makes the checked program the current stage."""

    def __init__(self, program: Program, sampler: Sampler) -> None:
        self._sampler, self._ports = sampler, program.signature().inputs
        self._loss = ROUNDING
        """What all stages so far may have lost together."""
        self.amplifies = self._has_chirps = False
        self._subject: Subject | None = None
        self._coming_file: Task[Program | None] | None = None
        self._file: Subject | None = None
        self.on_sample: Callable[[str], None] | None = None
        """Shows progress, by the label of the sample in hand."""
        program.remember_runs()
        self.baseline = Baseline(Original(program, sampler.cases(program)))
        self.clips = Clips(sampler.clips, Subject(program))

    def __getstate__(self) -> dict[str, Any]:
        """Leave the loaded sessions and the callback out of a checkpoint."""
        return vars(self) | dict.fromkeys(("_subject", "_coming_file", "_file", "on_sample"))

    def check_capture(self, module: Session, further: Sequence[Sample]) -> tuple[Verdict, list[Case]]:
        """Hold the captured graph to the torch module. Also return the module's outputs on all ordinary samples."""
        graph = self._subject_of(self.baseline.original.program)
        eager, pairs = replace(graph, stand_in=module), []
        for case in self.baseline.current:
            try:
                pairs.append((Case(case.sample, eager.run(case.sample)), case.outputs))
            except RunError:
                continue  # a graph may take sizes that the module refuses
        cases = [case for case, _ in pairs]
        check = Check(graph, graph)
        check.judge_all(cases, [outputs for _, outputs in pairs], CAPTURE)
        explorer = self._sampler.explorer(graph.program, eager.run, cases or self.baseline.current)
        labels = {case.sample.label for case in cases}
        for case in (case for each in further if each.label not in labels for case in explorer.case_of(each)):
            if result := check.run_further(case, may_refuse=explorer.is_shorter(case.sample)):
                check.judge(case, result.outputs, CAPTURE)
                cases += [case] if case.sample.role == "edge" else []
        cases += [case for case, _ in check.explore(explorer, CAPTURE, is_conversion=True)]
        self.amplifies = check.amplifies
        return replace(check.verdict, original=self.adopt(cases)), cases

    def adopt(self, eager: Sequence[Case]) -> list[Comparison]:
        """Make eager torch's outputs the truth. Return how far the graph is from them on shared samples."""
        return self.baseline.adopt(eager, self._sampler)

    def expect_file(self, written: Task[Program | None]) -> None:
        """Take the file of the stage that is checked next, to run it in the background on that stage's samples."""
        self._coming_file = written

    def check(
        self, before: Program, after: Program, context: PassContext, tolerance: Tolerance, *, may_narrow: bool
    ) -> Verdict:
        """Check a pass's result against its input. `may_narrow` allows it to have fixed a dimension."""
        bridge = context.bridge
        with self._for_reproduction():
            if bridge.cut or bridge.reference:
                return self._check_cut(before, after, context, tolerance)
            self.baseline.pin(before, bridge.pins, self._sampler)
            notes = self.baseline.narrow(before, after, bridge.before, self._sampler) if may_narrow else []
            if after.has_free_noise() and self.baseline.start_with_chirps(before):
                self._has_chirps = True
                before, after = self.baseline.original.program, after.with_chirps()
                notes.append(
                    "this runtime's noise cannot be seeded, so both sides were run with a chirp in its place"
                )
            verdict = self._check_same_interface(before, after, context, tolerance, may_narrow)
        verdict.notes[:0] = notes
        return verdict

    def _check_same_interface(
        self, before: Program, after: Program, context: PassContext, tolerance: Tolerance, may_narrow: bool
    ) -> Verdict:
        bridge, original = context.bridge, self.baseline.original
        local, is_conversion = Steps(bridge.before, bridge.after), after.level != before.level
        reference, cases = self._subject_of(before), self.baseline.current
        if bridge.runtime is not None:
            reference = Subject(before, runtime=bridge.runtime)
            cases = cases_of(reference, [case.sample for case in cases])
        subject = Subject(after)
        if not bridge.before:
            subject.load_ahead(cases[0].sample)
        edit = None if after.level == "pte" else Edit.between(before.rows(), after.rows())
        check = Check(
            reference,
            replace(subject, drive=Drive.hosted(local)),
            edit,
            amplifies=self.amplifies,
            on_sample=self.on_sample,
        )

        results = check.run_all(cases)
        outputs, current = [result.outputs for result in results], list(map(_as_run, cases, results))
        self._run_file_ahead(current)
        table = original.compare(outputs)
        check.verdict.original = original.figures(table)
        excused: list[int] = []
        if is_conversion and self._loss.is_loss:
            # Each runtime rounds low precision in its own way, so the budget applies, and not the stage before.
            excused = [
                i for i, row in enumerate(table) if not cases[i].sample.decides or self._loss.admits(row)
            ]
        check.judge_all(cases, outputs, tolerance, excused=excused)
        if self._has_chirps or not self.clips.fit(after, local):
            check.verdict.miss(*self.clips.drop())
        played_before = self.clips.cases()
        self.clips.judge(check, self._loss if excused else tolerance, from_original=bool(excused))
        if tolerance.is_loss and not is_conversion:
            hold(
                check.verdict,
                of_stage(check, original, cases, outputs, played_before, self.clips),
                tolerance.heard,
            )
            earlier = [case.outputs for case in self.baseline.current]
            self.baseline.limits = tolerance.heard and tolerance.heard.plus(
                from_original(check.reference, original, earlier, played_before, self.clips)
            )
        self.clips.advance(local)
        if self._file and (check.is_far_off or check.verdict.heard.mel_gap):
            # The file will differ, so the original will be run with the optimizer too. It keeps that session.
            Subject(original.program, runtime=SHIPPED).load_ahead(original.cases[0].sample)

        ports = after.signature().inputs if may_narrow and not bridge.before else None
        explorer = self._sampler.explorer(before, reference.run, cases, ports)
        # After a conversion or the like, any part of the graph may be at fault.
        is_rebuilt = type(after) is not type(before)
        at_edges = self._loss if excused else tolerance
        edges = [_as_run(*each) for each in check.explore(explorer, at_edges, is_conversion=is_rebuilt)]
        self._run_file_ahead(edges)
        if not is_conversion:
            look_inside(check, explorer, tolerance)

        original.steps = nest(original.steps, local)
        self.baseline.current = current
        if is_conversion:
            self.baseline.unchanged = after, [case.sample for case in self.baseline.current]
        return self._advance(check, subject, edges, tolerance)

    def _check_cut(
        self, before: Program, after: Program, context: PassContext, tolerance: Tolerance
    ) -> Verdict:
        """Check that a part of the graph gives what the whole gave inside."""
        bridge, before = context.bridge, context.bridge.reference or before
        reference, candidate = interfaces.cut(before, after, Steps(bridge.before))
        cases = cases_of(reference, [case.sample for case in self.baseline.current])
        check = Check(
            reference, candidate, Edit.between(before.rows(), after.rows()), amplifies=self.amplifies
        )
        results = check.run_all(cases)
        check.judge_all(cases, [result.outputs for result in results], tolerance)
        edges = check.explore(self._sampler.explorer(before, reference.run, cases), tolerance)

        truths = None
        if bridge.reference is None and not ROUNDING.admits(self.baseline.distance()):
            truths = interfaces.inner_truths(self.baseline.original, after, results)
        return self._rebase(check, cases, results, edges, tolerance, truths)

    def check_new_inputs(
        self, before: Program, after: Program, context: PassContext, tolerance: Tolerance
    ) -> Verdict | None:
        """Check a pass after which the user's samples apply. Return None if the graph before it cannot run them."""
        self._sampler = context.sampler
        bridge = context.bridge
        if not (bridge.adapt or bridge.then) and (self._sampler.is_made_up or bridge.before):
            return None
        reference = interfaces.fed_like(
            after, before, bridge.adapt, self.baseline.current[0].sample.feeds, bool(bridge.after)
        )
        if bridge.then is not None:
            reference = Subject(before, interfaces.Continued(then=bridge.then))
        candidate = Subject(after, Drive(after=Steps(after=bridge.after).after))
        try:
            cases = self._cases_for_new_inputs(after, reference)
        except BrokenPromise:
            if not (bridge.adapt or bridge.then):
                return None
            raise
        check = Check(reference, candidate, amplifies=self.amplifies)
        results = check.run_all(cases)
        check.judge_all(cases, [result.outputs for result in results], tolerance)

        def run_reference(sample: Sample) -> Arrays:
            candidate.run(sample)  # only the result can say which of its new inputs are valid
            return reference.run(sample)

        edges = check.explore(self._sampler.explorer(after, run_reference, cases), tolerance)
        verdict = self._rebase(check, cases, results, edges, tolerance)
        self.baseline.original.steps = Steps(after=bridge.after)
        self.clips = Clips(self._sampler.clips, reference)
        self.clips.judge(check, tolerance)
        self.clips.advance(Steps(after=bridge.after))
        return verdict

    def _cases_for_new_inputs(self, after: Program, reference: Subject) -> list[Case]:
        try:
            return cases_of(reference, [case.sample for case in self._sampler.cases(after)])
        except InputError:
            # The result may run on nothing because it is wrong. The old samples show that, if it takes them.
            old = [
                case.sample
                for case in self.baseline.current
                if self._sampler.admits(case.sample.feeds, after)
            ]
            cases = cases_of(reference, old) if self._sampler.is_made_up else []
            if cases := [case for case in cases if is_informative(case.sample.feeds, case.outputs)]:
                return cases
            raise

    def check_file(self, last: Program, written: Program, runtime: Runtime) -> Verdict:
        """Run the file as a user would, and hold it to the last stage, or else to the budget."""
        file = (
            self._file if self._file and self._file.program is written else Subject(written, runtime=runtime)
        )
        baseline, self._file = self.baseline, None
        with self._for_reproduction():
            if self._has_chirps:
                Check(file, file).run(baseline.current[0])
                last, file = last.with_chirps(), Subject(written.with_chirps(), runtime=runtime)
            check = Check(self._subject_of(last), file, amplifies=self.amplifies, on_sample=self.on_sample)
            shipped = ShippedCheck(check, baseline)
            verdict = shipped.run(self._loss, self.clips)
            heard = from_original(file, baseline.original, shipped.results, self.clips.cases(), self.clips)
            hold(verdict, heard, baseline.limits, is_shown=self._loss.is_loss)
        if written.is_paged() and runtime == SHIPPED:
            verdict.miss(_WHOLE_FILE)
        self.amplifies |= verdict.floor_snr is not None
        return verdict

    def _rebase(
        self,
        check: Check,
        cases: list[Case],
        results: list[RunResult],
        edges: list[tuple[Case, RunResult]],
        tolerance: Tolerance,
        truths: list[Arrays] | None = None,
    ) -> Verdict:
        """Make the candidate the original. Unless there are `truths` from the old one, its distance carries over."""
        carried = self.baseline.original.carried if truths else self.baseline.lost()
        check.verdict.miss(*self.clips.drop())
        current = list(map(_as_run, cases, results))
        expected = truths or [case.outputs for case in cases]
        original = Original(check.candidate.program, list(map(Case, (c.sample for c in current), expected)))
        original.carried = carried
        self.baseline.start_from(original, current)
        check.verdict.original = original.figures(original.compare([result.outputs for result in results]))
        return self._advance(check, Subject(original.program), [_as_run(*each) for each in edges], tolerance)

    def _advance(self, check: Check, subject: Subject, edges: list[Case], tolerance: Tolerance) -> Verdict:
        self._subject = subject
        check.verdict.leave_out(check.all_rounding)
        self.baseline.leave_out(check.all_rounding)
        self.baseline.edges, self.baseline.rounded_to = edges, check.rounded_to
        self.amplifies = check.amplifies
        self._loss = self._loss.plus(tolerance)
        # A budget is stated for the graph's own outputs. Host steps, a cut or amplified rounding can make more of it.
        lowest = worst(each for each in check.verdict.original if not each.problem)
        if self._loss.is_loss and lowest and not self._loss.admits([lowest]):
            self._loss = Tolerance.loss(lowest.snr - RUNTIME_MARGIN)
        return check.verdict

    def _run_file_ahead(self, cases: Sequence[Case]) -> None:
        if self._coming_file and (written := self._coming_file.result()):
            self._coming_file, self._file = None, Subject(written, runtime=SHIPPED)
        if self._file:
            self._file.run_ahead(case.sample for case in cases)

    def _subject_of(self, program: Program) -> Subject:
        """Reuse the session in which the last check ran this program."""
        if self._subject is None or self._subject.program is not program:
            self._subject = Subject(program)
        return self._subject

    @contextmanager
    def _for_reproduction(self) -> Iterator[None]:
        """Give a failure its sample as the run's input model takes it, or none if there is no such form."""
        try:
            yield
        except BrokenPromise as error:
            if (sample := error.sample) is not None:
                known = next(
                    (
                        case.sample
                        for case in self.baseline.original.cases
                        if case.sample.label == sample.label
                    ),
                    None,
                )
                sample = known or (None if describe(self.baseline.original.steps)["before"] else sample)
                is_plain = sample is not None and not (sample.injected or sample.feedback)
                error.sample = (
                    sample if sample and is_plain and not misfit(sample.feeds, self._ports) else None
                )
            raise


def _as_run(case: Case, result: RunResult) -> Case:
    return Case(replace(case.sample, feeds=result.feeds), result.raw)
