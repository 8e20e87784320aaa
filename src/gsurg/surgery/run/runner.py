"""Runs a job: loads the model, runs and checks each pass, then hands the result over for delivery."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

from gsurg.host.steps import Steps, describe, nest, restrict
from gsurg.surgery.errors import CheckError, Error, InputError
from gsurg.surgery.extras import require
from gsurg.surgery.graph.dims import spell_ranges
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run import route
from gsurg.surgery.run.collector import seldom_collecting
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.run.damage import blamed_on
from gsurg.surgery.run.delivery import Delivery
from gsurg.surgery.run.eager import hold_to_eager
from gsurg.surgery.run.failure import LastGood, describe_failure
from gsurg.surgery.run.job import Finished, Job
from gsurg.surgery.run.protocol import Call, Conversion, Pass
from gsurg.surgery.run.report import Listener, Report, Stage, progress_bar
from gsurg.surgery.run.spelling import spell
from gsurg.surgery.run.stage import run_pass
from gsurg.surgery.run.state import RunState
from gsurg.surgery.runtimes.background import abandon_tasks
from gsurg.surgery.samples import saved
from gsurg.surgery.samples.calibration import save_inputs
from gsurg.surgery.samples.sample import Gap
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.storage import meta, publish
from gsurg.surgery.storage.run_folder import RunFolder
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.tolerance import Tolerance
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict
from gsurg.surgery.verify.verifier import Verifier

_UNSTATED_BUDGET = 20.0
"""For a pass that promises a budget and names none: an error of a tenth of the signal."""


def run(job: Job, listener: Listener) -> Finished:
    """Run the job. An Error carries the report so far."""
    with seldom_collecting(), blamed_on([job.model]), ExitStack() as cleanup:
        try:
            return _Run(job, listener, cleanup).execute()
        except OSError as error:
            where = error.filename or job.output or "a file"
            raise InputError(
                f"cannot write or read {where}: {error.strerror}. Check the folder's permissions and free space."
            ) from error
        finally:
            abandon_tasks()  # before the files that they read are removed


class _Run:
    def __init__(self, job: Job, listener: Listener, cleanup: ExitStack) -> None:
        """Load the model and plan the passes, so that bad usage is refused before any long work starts."""
        self._job, self._listener = job, listener
        self._started = time.perf_counter()
        listener.working(f"loading {job.label or job.path or 'the model'}")
        self._scratch = cleanup.enter_context(Scratch())
        self._delivery = Delivery(job, listener, self._scratch, cleanup)
        program = self._load(job.model)
        if job.output is not None:
            publish.check_output(job.output, program.files[1:])
        goal = job.target.level if job.target else job.goal
        calls = route.plan(job.calls, program.level, job.output, job.conversions, goal)
        self._plan = route.with_fits(calls) if job.target else list[route.Leg](calls)
        self._last_call = calls[-1] if calls else None
        self._is_lowered = any(call.lowers for call in calls)
        self._notes = [*job.notes, *(f"repaired: {line}" for line in program.repairs)]
        self._now = self._beginning(program)
        self._last_aten: LastGood | None = None

        run_dir = job.settings.run_dir or (job.output and meta.companion(job.output, ".run"))
        self._folder = RunFolder(run_dir, job.input_paths()) if run_dir else None
        if self._folder is not None:
            cleanup.enter_context(self._folder.scratch)

    def _beginning(self, program: Program) -> RunState:
        job = self._job
        if job.target and (assumed := job.target.assumed_dims(program, job.settings.samples.dims)):
            self._notes.append(
                f"WARNING: {job.target.name} plans its memory for a largest size, and the model names none. "
                f"Took {' and '.join(spell_ranges(assumed))}; choose another range with --dim"
            )
            self._job = job = job.with_dims({**job.settings.samples.dims, **assumed})
        inputs_come_later = any(call.declaration.new_inputs for call in job.calls)
        steps, stale_steps = meta.inherited_steps(job.path) if job.path else (Steps(), [])
        sampler = Sampler(program, None if inputs_come_later else job.settings.samples, job.pins, steps)
        samples, stale_samples = saved.read(job.path) if job.path else (None, [])
        self._notes += [*stale_steps, *stale_samples]
        assumptions = meta.inherited_assumptions(job.path) if job.path else []
        if job.capture is not None:
            sampler.declare(job.capture.ranges)
            assumptions = list(job.capture.assumptions)
        if samples is not None:
            sampler.adopt(samples)
        if self._is_lowered:
            require("executorch", "lowering")
            sampler.span(program)
        if (
            job.settings.save_inputs is not None
            and not job.settings.samples.inputs
            and (sampler.is_made_up or inputs_come_later)
        ):
            raise InputError("--save-inputs needs real ones to save. Give them with --inputs.")
        return RunState(program, sampler, steps, samples, assumptions)

    def execute(self) -> Finished:
        job = self._job
        kept = self._keeping.staging() if self._keeping else None
        resumed = job.checkpoints and job.checkpoints.resume(self._now, self._plan, self._load, kept)
        legs_done, self._now = resumed or (0, self._now)
        now = self._now
        for stage in now.stages:
            self._listener.finished(stage)
        if job.settings.verify and not resumed:
            self._listener.working("running the original")
            now.verifier = Verifier(now.program, now.sampler)
        try:
            if not resumed:
                self._start()
                self._record(0)
            for count, leg in enumerate(self._plan[legs_done:], legs_done + 1):
                self._travel(leg)
                self._record(count)
            if job.output or job.settings.verify or job.target:
                with self._timed(
                    Stage("output", "failed", now.program.level, nodes=now.program.node_count())
                ):
                    self._delivery.deliver(now, now.stages[-1])
        except Error as error:
            if job.capture and isinstance(error, CheckError) and (rescued := job.capture.rescue(error, now)):
                return rescued
            error.report = self._report(
                describe_failure(error, job, now, self._folder, self._last_aten)
            ).to_json()
            raise
        if job.settings.save_inputs is not None:
            save_inputs(job.settings.save_inputs, self._given_feeds())
        return now.program.export(job.model), self._report(None), now.steps

    def _given_feeds(self) -> list[Arrays]:
        """Return the user's inputs as the final graph takes them. After a cut, only the verifier has those."""
        now = self._now
        followed = (
            [case.sample.feeds for case in now.verifier.baseline.current if case.sample.role == "given"]
            if now.verifier
            else []
        )
        own = now.sampler.given_feeds(now.program)
        return (own or followed) if now.sampler.clips else (followed or own)

    def _load(self, source: Any) -> Program:
        return load_program(source, self._scratch, trust_pt2=self._job.settings.trust_pt2)

    def _start(self) -> None:
        now, program = self._now, self._now.program
        stage = Stage(
            "input",
            "loaded",
            program.level,
            notes=list(dict.fromkeys([*self._notes, *map(str, now.assumptions), *now.sampler.notes])),
            rows=program.rows(),
        )
        stage.nodes, stage.bytes = program.node_count(), program.size()
        with self._timed(stage, self._started):
            stage.verdict = hold_to_eager(now, self._job.capture)
            self._keep(stage)

    def _travel(self, leg: route.Leg) -> None:
        job = self._job
        if isinstance(leg, Call):
            if (
                isinstance(leg.declaration, Conversion)
                and self._now.program.is_complex()
                and not job.is_raw_export
            ):
                self._apply(Call(leg.declaration.for_complex))
            self._apply(leg)
            return
        assert job.target is not None
        if leg.is_last:
            if fix := job.target.last_fix(self._now.program):
                self._apply(job.find(fix[0]), picked_for=fix[1])
            return
        tried = list(leg.named)
        while fix := job.target.next_fix(self._now.program, tried):
            call = job.find(fix[0])
            tried.append(call.name)
            self._apply(call, picked_for=fix[1])

    def _apply(self, call: Call, picked_for: str | None = None) -> None:
        job, now = self._job, self._now
        if call.declaration.promise == "interface" and now.program.streaming():
            raise InputError(
                f"{call.name} changes the model's inputs or outputs, which are settled once it streams. "
                "Run it earlier, on the offline model."
            )
        stage = Stage(call.name, "failed", now.program.level, dict(call.given))
        target = job.target.name if job.target else "xnnpack" if self._is_lowered else None

        def progress(text: str, share: float) -> None:
            self._listener.working(f"{call.name} {progress_bar(share)} {text}")

        context = PassContext(
            now.program,
            now.sampler,
            now.steps,
            self._load,
            target,
            verify=job.settings.verify,
            progress=progress,
        )
        if now.verifier is not None:
            context.deciding = [
                case.sample.feeds for case in now.verifier.baseline.current if case.sample.decides
            ]
            context.clips = now.verifier.clips.samples
        if picked_for is not None:
            context.figures["picked_for"] = picked_for
            context.note(f"picked for {target}: {picked_for}")
        if now.program.level == "aten":
            self._last_aten = LastGood(len(now.stages) - 1, now.program, now.steps)
        now.done.append(spell(call))
        in_place = now.verifier is None and now.program.level == "onnx"
        with self._timed(stage):
            self._listener.working(call.name)
            after = run_pass(call, context, stage, self._input_is_valid, in_place=in_place)
            if call.declaration.new_inputs:
                context.sampler = now.sampler = Sampler(after, self._job.settings.samples, self._job.pins)
            if now.verifier is not None and stage.status == "changed":
                self._listener.working(f"checking {call.name}")
                if call is self._last_call:
                    self._delivery.write_early(after, now.verifier)
                now.verifier.on_sample = lambda label: self._listener.working(
                    f"checking {call.name} on {label}"
                )
                stage.verdict = _check(now.verifier, now.program, after, context, call.declaration)
            if call.declaration.new_inputs:
                stage.notes += now.sampler.notes
            now.program = after

            local = Steps(context.bridge.before, context.bridge.after)
            now.sampler.advance(local)
            now.steps = context.bridge.steps or nest(now.steps, local)
            if context.bridge.cut:
                now.steps = restrict(now.steps, [port.name for port in after.signature().outputs])
            self._keep(stage)

    def _input_is_valid(self) -> bool:
        """Check the models that went in for defects. They are loaded again, since a pass may change one in place."""
        named = (file for call in self._job.calls for file in call.files if file.suffix.lower() == ".onnx")
        return all(self._load(source).defect() is None for source in (self._job.model, *named))

    @contextmanager
    def _timed(self, stage: Stage, started: float | None = None) -> Iterator[None]:
        started = started or time.perf_counter()
        self._now.stages.append(stage)
        try:
            yield
        except BaseException as error:
            stage.status = "failed"
            stage.verdict = error.verdict if isinstance(error, BrokenPromise) else stage.verdict
            raise
        finally:
            stage.seconds = time.perf_counter() - started
            self._listener.finished(stage)

    def _keep(self, stage: Stage) -> None:
        if folder := self._keeping:
            now, index = self._now, len(self._now.stages) - 1
            folder.keep_model(index, stage, now.program, now.steps)
            samples = (case.sample for case in (now.verifier.baseline.current if now.verifier else ()))
            folder.keep_samples(index, stage, [each for each in samples if each.decides])

    @property
    def _keeping(self) -> RunFolder | None:
        """The run folder, if it is to keep each stage."""
        return self._folder if self._job.settings.keep_stages else None

    def _record(self, legs_done: int) -> None:
        if self._job.checkpoints is not None:
            self._job.checkpoints.record(legs_done, self._now)

    def _report(self, error: dict[str, Any] | None) -> Report:
        """Build the report, and write it to the run folder."""
        job, now = self._job, self._now
        report = Report(job.label or (str(job.path) if job.path else None), stages=now.stages, error=error)
        report.assumptions = [asdict(each) for each in now.assumptions]
        report.run_dir = str(self._folder.path) if self._folder else None
        if now.verifier is not None:
            report.runtime = self._delivery.runtime or now.program.runtime
            samples = [case.sample for case in now.verifier.baseline.current]
            samples += now.verifier.clips.samples
            report.samples = [sample.label for sample in samples]
            report.given_samples = sum(sample.role == "given" for sample in samples)
            report.against_eager = now.stages[0].verdict is not None
        if error is None:
            report.is_checked = job.settings.verify
            report.is_export = job.capture is not None or job.label is not None
            report.host_steps = [step["step"] for side in describe(now.steps).values() for step in side]
            if job.output is not None:
                report.output, report.meta = str(job.output), str(meta.meta_path(job.output))
        if self._folder is not None:
            self._delivery.lock()
            self._folder.commit(report, job.as_recipe())
        return report


def _check(
    verifier: Verifier, before: Program, after: Program, context: PassContext, declaration: Pass
) -> Verdict:
    is_unstated = context.min_snr is None and declaration.promise == "budget"
    tolerance = Tolerance.loss(
        _UNSTATED_BUDGET if is_unstated else context.min_snr, holds_decisions=context.holds_decisions
    )
    tolerance = replace(tolerance, heard=context.heard_limits)
    verdict = verifier.check_new_inputs(before, after, context, tolerance) if declaration.new_inputs else None
    if verdict is None:
        verdict = verifier.check(
            before, after, context, tolerance, may_narrow=declaration.promise == "interface"
        )
        if declaration.new_inputs and not context.sampler.is_made_up:
            verdict.miss(
                Gap(
                    f"the given inputs, which the graph before {declaration.name} cannot take",
                    "check the result with them",
                )
            )
    verdict.miss(*context.bridge.gaps)
    return verdict
