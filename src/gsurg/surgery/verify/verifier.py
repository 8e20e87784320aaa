"""Follows a run from stage to stage, and holds each stage to what its pass promised."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gsurg.host.steps import Steps, describe, nest
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.formats.onnx.limits import WHOLE_MB
from gsurg.surgery.graph.edit import Edit
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.onnxruntime import SHIPPED
from gsurg.surgery.runtimes.session import Runtime, Session
from gsurg.surgery.samples.invent import is_informative
from gsurg.surgery.samples.pins import agrees, pinned
from gsurg.surgery.samples.sample import Case, Gap, Sample, misfit
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.verify import interfaces
from gsurg.surgery.verify.check import Check
from gsurg.surgery.verify.clips import Clips
from gsurg.surgery.verify.hearing import Heard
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

_TARGET_EDGES = 2
"""WebGPU in software is slow, and compiles its shaders again for many a new size."""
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
        self.on_sample: Callable[[str], None] | None = None
        """Shows progress, by the label of the sample in hand."""
        program.remember_runs()
        self._start_from(Original(program, sampler.cases(program)))
        self.clips = Clips(sampler.clips, Subject(program))

    def __getstate__(self) -> dict[str, Any]:
        """Leave the loaded session and the callback out of a checkpoint."""
        return vars(self) | {"_subject": None, "on_sample": None}

    def _start_from(self, original: Original, current: list[Case] | None = None) -> None:
        self.original = original
        self.current = list(original.cases) if current is None else current
        """The original's cases as the current stage takes them, with that stage's own outputs."""
        self._edges: list[Case] = []
        """The same for the samples of ordinary values that were made for the last change."""
        self._unchanged = original.program, [case.sample for case in original.cases]
        """The first program at the current level, with the samples as it takes them."""
        self._limits = Heard()
        """The limits on the listener's figures of the file, against the original."""

    def check_capture(self, module: Session, further: Sequence[Sample]) -> tuple[Verdict, list[Case]]:
        """Hold the captured graph to the torch module. Also return the module's outputs on all ordinary samples."""
        graph = self._subject_of(self.original.program)
        eager, pairs = replace(graph, stand_in=module), []
        for case in self.current:
            try:
                pairs.append((Case(case.sample, eager.run(case.sample)), case.outputs))
            except RunError:
                continue  # a graph may take sizes that the module refuses
        cases = [case for case, _ in pairs]
        check = Check(graph, graph)
        check.judge_all(cases, [outputs for _, outputs in pairs], CAPTURE)
        explorer = self._sampler.explorer(graph.program, eager.run, cases or self.current)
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
        original, by_sample = self.original, {id(case.sample): case for case in eager}
        shared = {id(case.sample) for case in original.cases}
        original.cases = [by_sample.get(id(case.sample), case) for case in original.cases]
        original.exported = [
            Case(replace(case.sample, role="edge"), case.outputs)
            for case in eager
            if id(case.sample) not in shared and self._sampler.admits(case.sample.feeds, original.program)
        ]
        is_shared = any(id(case.sample) in shared for case in eager)
        return (
            original.figures(original.compare([case.outputs for case in self.current])) if is_shared else []
        )

    def check(
        self, before: Program, after: Program, context: PassContext, tolerance: Tolerance, *, may_narrow: bool
    ) -> Verdict:
        """Check a pass's result against its input. `may_narrow` allows it to have fixed a dimension."""
        bridge = context.bridge
        with self._for_reproduction():
            if bridge.cut or bridge.reference:
                return self._check_cut(before, after, context, tolerance)
            self._pin(before, bridge.pins)
            notes = self._narrow(before, after, bridge.before) if may_narrow else []
            if after.has_free_noise() and self._start_with_chirps(before):
                before, after = self.original.program, after.with_chirps()
                notes.append(
                    "this runtime's noise cannot be seeded, so both sides were run with a chirp in its place"
                )
            verdict = self._check_same_interface(before, after, context, tolerance, may_narrow)
        verdict.notes[:0] = notes
        return verdict

    def _check_same_interface(
        self, before: Program, after: Program, context: PassContext, tolerance: Tolerance, may_narrow: bool
    ) -> Verdict:
        bridge, original = context.bridge, self.original
        local, is_conversion = Steps(bridge.before, bridge.after), after.level != before.level
        reference, cases = self._subject_of(before), self.current
        if bridge.runtime is not None:
            reference = Subject(before, runtime=bridge.runtime)
            cases = _cases_of(reference, [case.sample for case in cases])
        subject = Subject(after)
        edit = None if after.level == "pte" else Edit.between(before.rows(), after.rows())
        check = Check(
            reference,
            replace(subject, drive=Drive.hosted(local)),
            edit,
            amplifies=self.amplifies,
            on_sample=self.on_sample,
        )

        results = [check.run(case) for case in cases]
        outputs = [result.outputs for result in results]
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
            earlier = [case.outputs for case in self.current]
            self._limits = tolerance.heard and tolerance.heard.plus(
                from_original(check.reference, original, earlier, played_before, self.clips)
            )
        self.clips.advance(local)

        ports = after.signature().inputs if may_narrow and not bridge.before else None
        explorer = self._sampler.explorer(before, reference.run, cases, ports)
        is_rebuilt = type(after) is not type(
            before
        )  # as by a conversion, so any part of the graph may be at fault
        edges = check.explore(explorer, self._loss if excused else tolerance, is_conversion=is_rebuilt)
        if not is_conversion:
            look_inside(check, explorer, tolerance)

        original.steps = nest(original.steps, local)
        self.current = list(map(_as_run, cases, results))
        if is_conversion:
            self._unchanged = after, [case.sample for case in self.current]
        return self._advance(check, subject, edges, tolerance)

    def _check_cut(
        self, before: Program, after: Program, context: PassContext, tolerance: Tolerance
    ) -> Verdict:
        """Check that a part of the graph gives what the whole gave inside."""
        bridge, before = context.bridge, context.bridge.reference or before
        reference, candidate = interfaces.cut(before, after, Steps(bridge.before))
        cases = _cases_of(reference, [case.sample for case in self.current])
        check = Check(
            reference, candidate, Edit.between(before.rows(), after.rows()), amplifies=self.amplifies
        )
        results = [check.run(case) for case in cases]
        check.judge_all(cases, [result.outputs for result in results], tolerance)
        edges = check.explore(self._sampler.explorer(before, reference.run, cases), tolerance)

        truths = None
        if bridge.reference is None and not ROUNDING.admits(self._distance()):
            truths = interfaces.inner_truths(self.original, after, results)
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
            after, before, bridge.adapt, self.current[0].sample.feeds, bool(bridge.after)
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
        results = [check.run(case) for case in cases]
        check.judge_all(cases, [result.outputs for result in results], tolerance)

        def run_reference(sample: Sample) -> Arrays:
            candidate.run(sample)  # only the result can say which of its new inputs are valid
            return reference.run(sample)

        edges = check.explore(self._sampler.explorer(after, run_reference, cases), tolerance)
        verdict = self._rebase(check, cases, results, edges, tolerance)
        self.original.steps = Steps(after=bridge.after)
        self.clips = Clips(self._sampler.clips, reference)
        self.clips.judge(check, tolerance)
        self.clips.advance(Steps(after=bridge.after))
        return verdict

    def _cases_for_new_inputs(self, after: Program, reference: Subject) -> list[Case]:
        try:
            return _cases_of(reference, [case.sample for case in self._sampler.cases(after)])
        except InputError:
            # The result may run on nothing because it is wrong. The old samples show that, if it takes them.
            old = [case.sample for case in self.current if self._sampler.admits(case.sample.feeds, after)]
            cases = _cases_of(reference, old) if self._sampler.is_made_up else []
            if cases := [case for case in cases if is_informative(case.sample.feeds, case.outputs)]:
                return cases
            raise

    def check_file(self, last: Program, written: Program, runtime: Runtime) -> Verdict:
        """Run the file as a user would, and hold it to the last stage, or else to the budget."""
        file = Subject(written, runtime=runtime)
        with self._for_reproduction():
            if self._has_chirps:
                Check(file, file).run(self.current[0])
                last, file = (
                    last.with_chirps(),
                    Subject(written.with_chirps(), runtime=runtime),
                )
            shipped = ShippedCheck(
                self._subject_of(last), file, self._unchanged, self.amplifies, self.on_sample
            )
            verdict = shipped.run(self.original, self.current, self._edges, self._loss, self.clips)
            heard = from_original(file, self.original, shipped.results, self.clips.cases(), self.clips)
            hold(verdict, heard, self._limits, is_shown=self._loss.is_loss)
        if written.is_paged() and runtime == SHIPPED:
            verdict.miss(_WHOLE_FILE)
        self.amplifies |= verdict.floor_snr is not None
        return verdict

    def samples_for_target(self) -> list[Sample]:
        """List the samples to run on a target's own runtime: those that decide, and a few at other small sizes."""
        deciding = [case.sample for case in self.current if case.sample.decides]
        most = max(sum(map(np.size, each.feeds.values())) for each in deciding or [self.current[0].sample])
        edges = (case.sample for case in self._edges if not case.sample.may_crash)
        return (
            deciding
            + [each for each in edges if sum(map(np.size, each.feeds.values())) <= most][:_TARGET_EDGES]
        )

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
        carried = self.original.carried if truths else [each for each in self._distance() if not each.holds()]
        check.verdict.miss(*self.clips.drop())
        current = list(map(_as_run, cases, results))
        expected = truths or [case.outputs for case in cases]
        original = Original(check.candidate.program, list(map(Case, (c.sample for c in current), expected)))
        original.carried = carried
        self._start_from(original, current)
        check.verdict.original = original.figures(original.compare([result.outputs for result in results]))
        return self._advance(check, Subject(original.program), edges, tolerance)

    def _advance(
        self, check: Check, subject: Subject, edges: list[tuple[Case, RunResult]], tolerance: Tolerance
    ) -> Verdict:
        self._subject = subject
        check.verdict.leave_out(check.all_rounding)
        for cases in (self.original.cases, self.current):
            cases[:] = [
                each.as_extreme() if each.sample.label in check.all_rounding else each for each in cases
            ]
        self._edges = [_as_run(*each) for each in edges]
        self.amplifies = check.amplifies
        self._loss = self._loss.plus(tolerance)
        # A budget is stated for the graph's own outputs. Host steps, a cut or amplified rounding can make more of it.
        lowest = worst(each for each in check.verdict.original if not each.problem)
        if self._loss.is_loss and lowest and not self._loss.admits([lowest]):
            self._loss = Tolerance.loss(lowest.snr - RUNTIME_MARGIN)
        return check.verdict

    def _start_with_chirps(self, program: Program) -> bool:
        """Make this stage the original, with chirps for its noise. Return False if it cannot do without noise."""
        twin = program.with_chirps()
        try:
            cases = _cases_of(Subject(twin), [case.sample for case in self.current])
        except BrokenPromise:
            return False
        self._has_chirps = is_informative(cases[0].sample.feeds, cases[0].outputs)
        if self._has_chirps:
            self._start_from(Original(twin, cases, carried=self._distance()))
        return self._has_chirps

    def _pin(self, program: Program, pins: Arrays) -> None:
        """Give inputs the values that a pass is fixing. The samples have them, unless an input is new."""
        self._sampler.pin(pins)
        if not all(agrees(case.sample.feeds, pins) for case in self.current):
            ports = program.signature().inputs
            samples = [
                replace(case.sample, feeds=pinned(case.sample.feeds, pins, ports)) for case in self.current
            ]
            carried = [each for each in self._distance() if not each.holds()]
            try:
                cases = _cases_of(Subject(program), samples)
            except BrokenPromise:  # another value may need other sizes
                cases = self._sampler.invent(program, program.session())
            self._start_from(Original(program, cases, carried=carried))

    def _narrow(self, before: Program, after: Program, steps: Sequence[Any]) -> list[str]:
        """Replace the samples that a pass has made invalid by fixing a dimension. Return notes for the user."""
        ports, original = after.signature().inputs, self.original
        fits = [misfit(Steps(steps).before(case.sample.feeds), ports) is None for case in self.current]
        if all(fits):
            return []
        original.exported, self._limits = [], Heard()  # those limits were measured on other samples
        if any(fit and case.sample.role == "given" for fit, case in zip(fits, self.current, strict=True)):
            original.cases, self.current = (
                [case for case, fit in zip(cases, fits, strict=True) if fit]
                for cases in (original.cases, self.current)
            )
        else:
            self._invent_for(before, ports)
        self._unchanged = before, [case.sample for case in self.current]
        is_lost = not self._sampler.is_made_up and all(case.sample.role != "given" for case in self.current)
        return (
            ["none of the given inputs fits the new shapes, so made-up ones take their place"]
            if is_lost
            else []
        )

    def _invent_for(self, before: Program, ports: Sequence[Port]) -> None:
        try:
            cases = self._sampler.invent(before, before.session(), ports)
        except InputError as error:
            raise BrokenPromise(f"the model does not run at the new shapes: {error}") from error
        original, samples = self.original, [case.sample for case in cases]
        takes_them = not any(misfit(sample.feeds, original.program.signature().inputs) for sample in samples)
        if before is not original.program and takes_them and not describe(original.steps)["before"]:
            original.cases, self.current = _cases_of(Subject(original.program), samples), cases
        else:
            self._start_from(
                Original(before, cases, carried=[each for each in self._distance() if not each.holds()])
            )

    def _distance(self) -> list[Comparison]:
        """Compare the current stage with the model that the run began with."""
        return self.original.figures(self.original.compare([case.outputs for case in self.current]))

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
                    (case.sample for case in self.original.cases if case.sample.label == sample.label), None
                )
                sample = known or (None if describe(self.original.steps)["before"] else sample)
                is_plain = sample is not None and not (sample.injected or sample.feedback)
                error.sample = (
                    sample if sample and is_plain and not misfit(sample.feeds, self._ports) else None
                )
            raise


def _as_run(case: Case, result: RunResult) -> Case:
    return Case(replace(case.sample, feeds=result.feeds), result.raw)


def _cases_of(subject: Subject, samples: Sequence[Sample]) -> list[Case]:
    cases = []
    for sample in samples:
        try:
            cases.append(Case(sample, subject.run(sample)))
        except RunError as error:
            message = f"the graph before it gives nothing to compare with on {sample.label}: {error}."
            raise BrokenPromise(message, None, sample) from error
    return cases
