"""Runs a job: loads the model, runs and checks each pass, then writes and checks the result."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from gsurg.host.steps import Steps, describe, nest, restrict
from gsurg.surgery import formats, meta, publish, route
from gsurg.surgery.context import PassContext
from gsurg.surgery.errors import CheckError, Error, InputError, RunError
from gsurg.surgery.extras import require
from gsurg.surgery.formats.program import Program
from gsurg.surgery.job import Job
from gsurg.surgery.protocol import Call
from gsurg.surgery.report import Listener, Report, Stage
from gsurg.surgery.run_folder import RunFolder
from gsurg.surgery.samples import Case, Sampler, saved
from gsurg.surgery.samples.calibration import save_inputs
from gsurg.surgery.scratch import Scratch
from gsurg.surgery.stage import run_pass
from gsurg.surgery.verify.explain import differs
from gsurg.surgery.verify.metrics import worst
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict
from gsurg.surgery.verify.verifier import Verifier

_SUFFIXES = {"onnx": ".onnx", "aten": ".pt2", "edge": ".pte", "pte": ".pte"}
_EXPORT_MIN_SNR = 60.0
"""Another runtime may amplify rounding, but a branch or a size that tracing froze is far below this."""


def run(job: Job, listener: Listener) -> tuple[Any, Report, Steps]:
    """The resulting model, the report and all its host steps. An Error carries the report so far."""
    with ExitStack() as cleanup:
        try:
            return _Run(job, listener, cleanup).execute()
        except OSError as error:
            where = error.filename or job.output or "a file"
            raise InputError(
                f"cannot write or read {where}: {error.strerror}. Check the folder's permissions and free space."
            ) from error


class _Run:
    def __init__(self, job: Job, listener: Listener, cleanup: ExitStack) -> None:
        self._job, self._listener, self._cleanup = job, listener, cleanup
        self._started = time.perf_counter()
        listener.working(f"loading {job.path or 'the model'}")
        self._scratch = cleanup.enter_context(Scratch())
        self._program = self._load(job.model)
        if job.save_inputs is not None and job.inputs is None:
            raise InputError("--save-inputs needs real ones to save. Give them with --inputs.")
        inputs_come_later = any(call.name in route.NEW_INPUTS for call in job.calls)
        self._sampler = Sampler(self._program) if inputs_come_later else self._users_sampler(self._program)
        self._steps, self._warnings = meta.inherited_steps(job.path) if job.path else (Steps(), [])
        self._verifier: Verifier | None = None
        if job.output is not None:
            publish.check_output(job.output, self._program.files[1:])
        self._plan = route.plan(job.calls, self._program.level, job.output, self._find)
        if any(call.name in ("to-edge", "to-pte") for call in self._plan):
            require("executorch", "lowering")
            self._sampler.span(self._program)
        self._saved, warnings = saved.read(job.path) if job.path else (None, [])
        self._warnings += warnings
        if self._saved is not None:
            self._sampler.adopt(self._saved)
        self._done: list[Call] = []
        self._last_aten: tuple[int, Program, Steps] | None = None

        run_dir = job.run_dir or (job.output and meta.companion(job.output, ".run"))
        self._folder = RunFolder(run_dir, job.input_paths()) if run_dir else None
        if self._folder is not None:
            cleanup.enter_context(self._folder.scratch)
        self._report = Report(
            job.label or (str(job.path) if job.path else None), run_dir=str(run_dir) if run_dir else None
        )

    def execute(self) -> tuple[Any, Report, Steps]:
        if self._job.verify:
            self._listener.working("running the original")
            self._verifier = Verifier(self._program, self._sampler)
        try:
            self._start()
            for call in self._plan:
                if call.name in route.CONVERSIONS and self._program.is_complex() and not self._job.eager:
                    self._apply(self._find("split-complex"))
                self._apply(call)
            if self._job.output is not None:
                self._write(self._job.output)
            else:
                self._check_last()
        except Error as error:
            self._fail(error)
            raise
        if self._job.save_inputs is not None:
            feeds = (
                self._verifier.current_feeds() if self._verifier else self._sampler.given_feeds(self._program)
            )
            save_inputs(self._job.save_inputs, feeds)
        if self._verifier is not None:
            self._report.samples = [case.sample.label for case in self._verifier.cases]
        self._report.verified = self._job.verify
        self._report.host_steps = [step["step"] for side in describe(self._steps).values() for step in side]
        if self._folder is not None:
            self._folder.commit(self._report)
        return self._program.export(self._job.model), self._report, self._steps

    def _users_sampler(self, program: Program) -> Sampler:
        job = self._job
        return Sampler(program, job.inputs, job.dims, job.sample_rate, job.channel)

    def _take_new_inputs(self, program: Program) -> None:
        self._sampler = self._users_sampler(program)
        self._report.made_up = self._sampler.is_made_up
        if self._verifier is not None:
            self._verifier.resample_with(self._sampler)

    def _load(self, source: Any) -> Program:
        return formats.load(source, self._scratch, trust_pt2=self._job.trust_pt2)

    def _find(self, name: str) -> Call:
        assert self._job.find is not None
        return self._job.find(name)

    def _start(self) -> None:
        program, report = self._program, self._report
        notes = [*self._job.notes, *(f"repaired: {line}" for line in program.repairs), *self._warnings]
        if self._verifier is not None:
            report.runtime, report.made_up = program.runtime, self._sampler.is_made_up
            report.samples = [case.sample.label for case in self._verifier.cases]
        stage = Stage("input", "loaded", program.level, notes=notes, rows=program.rows())
        stage.nodes, stage.bytes = program.node_count(), program.size()
        with self._timed(stage, self._started):
            stage.verdict = self._against_eager(self._verifier) if self._verifier else None
            self._keep(stage)

    def _against_eager(self, verifier: Verifier) -> Verdict | None:
        """Makes the torch module's outputs the truth. A fresh export has to match them."""
        if (eager := self._job.eager) is not None:
            cases = []
            for case in verifier.cases:
                with suppress(RunError):  # a graph may take sizes that the module refuses
                    cases.append(Case(case.sample, eager(case.sample.feeds)))
            self._saved = saved.Saved(cases, self._sampler.is_made_up)
        if self._saved is None or not any(
            a.sample is b.sample for a in self._saved.cases for b in verifier.cases
        ):
            return None
        self._report.against_eager = True
        verdict = verifier.hold_to(self._saved.cases)
        if eager and (first := worst(each for each in verdict.original if not each.holds(_EXPORT_MIN_SNR))):
            raise BrokenPromise(
                f"the captured graph is not the module: {differs(first)}\nTracing froze a branch or a size. "
                "Narrow the range of that dimension, or fix its size.",
                verdict,
                None,
                first,
            )
        return verdict

    def _apply(self, call: Call) -> None:
        stage = Stage(call.name, "failed", self._program.level, dict(call.given))
        is_lowered = any(each.name == "to-pte" for each in self._plan)
        context = PassContext(self._program, self._sampler, "xnnpack" if is_lowered else None)
        if self._program.level == "aten":
            self._last_aten = len(self._report.stages) - 1, self._program, self._steps
        self._done.append(call)
        in_place = self._verifier is None and self._program.level == "onnx"
        with self._timed(stage):
            self._listener.working(call.name)
            after = run_pass(call, context, stage, self._input_is_valid, in_place=in_place)
            if call.name in route.NEW_INPUTS:
                self._take_new_inputs(after)
            if self._verifier is not None and stage.status == "changed":
                self._listener.working(f"checking {call.name}")
                stage.verdict = self._verifier.check(after, context, call.declaration.promise, stage.changes)
            self._program = after

            local = Steps(context.bridge.before, context.bridge.after)
            self._sampler.advance(local)
            self._steps = nest(self._steps, local)
            if context.bridge.cut:
                self._steps = restrict(self._steps, [port.name for port in after.signature().outputs])
            self._keep(stage)

    def _input_is_valid(self) -> bool:
        """Loads the input again, since passes may have changed it in place. Only a defect makes this needed."""
        return self._load(self._job.model).defect() is None

    def _write(self, output: Path) -> None:
        last = self._program
        stage = Stage("output", "failed", last.level, nodes=last.node_count())
        with self._timed(stage):
            self._listener.working(f"writing {output}")
            output.parent.mkdir(parents=True, exist_ok=True)
            staged = self._cleanup.enter_context(Scratch(output.parent)).path / output.name
            data = last.save(staged, external_data=self._job.external_data)
            stage.bytes = sum(file.stat().st_size for file in (staged, *data))
            if self._verifier is not None:
                self._listener.working(f"checking {output}")
                written = formats.load(
                    staged, self._scratch, trust_pt2=self._job.trust_pt2 or bool(self._job.eager)
                )
                written.follow(last)
                stage.verdict = self._verifier.check_file(written)
                written.close()
                self._report.runtime = written.runtime
            meta.write(meta.meta_path(staged), staged, last, self._steps)
            if self._job.eager and self._saved:
                saved.write(self._saved, staged)
                data.append(saved.path_for(staged))

            replaces_input = bool(last.files) and output.resolve() == last.files[0].resolve()
            if replaces_input:
                last.close()  # Windows renames nothing over an open file
            publish.publish(staged, data, output, keep=[] if replaces_input else last.files)
            if replaces_input:
                self._program = self._load(output)
            stage.status = "written"
        self._report.output, self._report.meta = str(output), str(meta.meta_path(output))

    def _check_last(self) -> None:
        """With no file to check, the model in memory gets the check that the file would."""
        if self._verifier is not None:
            stage = Stage("output", "failed", self._program.level, nodes=self._program.node_count())
            with self._timed(stage):
                stage.verdict = self._verifier.check_file(self._program)
                stage.status, stage.bytes = "unchanged", self._program.size()
                self._report.runtime = self._program.runtime

    @contextmanager
    def _timed(self, stage: Stage, started: float | None = None) -> Iterator[None]:
        started = started or time.perf_counter()
        self._report.stages.append(stage)
        try:
            yield
        except BaseException as error:
            stage.status = "failed"
            stage.verdict = error.verdict if isinstance(error, BrokenPromise) else None
            raise
        finally:
            stage.seconds = time.perf_counter() - started
            self._listener.finished(stage)

    def _keep(self, stage: Stage) -> None:
        if self._job.keep_stages and self._folder is not None:
            self._folder.keep_model(len(self._report.stages) - 1, stage.name, self._program, self._steps)

    def _keep_last_aten(self) -> Path | None:
        """When a conversion fails, the work on the torch program is not lost."""
        if self._folder and self._last_aten and any(call.name in route.CONVERSIONS for call in self._done):
            index, program, steps = self._last_aten
            with suppress(CheckError):
                return self._folder.keep_model(index, self._report.stages[index].name, program, steps)
        return None

    def _fail(self, error: Error) -> None:
        """Names the stage in the message, and leaves a way to repeat the failure."""
        stages = self._report.stages
        details: dict[str, Any] = {"stage": stages[-1].name, "first_divergence": None, "reproduce": None}
        message = str(error)
        if isinstance(error, CheckError):
            message = f"{stages[-1].name} failed: {message}"
        if isinstance(error, BrokenPromise):
            details["first_divergence"] = error.first_divergence
            if self._folder is not None and not self._job.eager:
                kept = error.sample is not None and self._folder.keep_sample(error.sample)
                inputs = self._folder.failure if kept else None
                retry = self._folder.path / f"retry{_SUFFIXES[stages[-1].level]}"
                details["reproduce"] = self._job.command(self._done, inputs, retry)
                message += f"\nNo model was written. To reproduce: {details['reproduce']}"
        if isinstance(error, CheckError) and (kept_program := self._keep_last_aten()):
            details["last_good"] = str(kept_program)
            message += f"\nThe last good program is kept as {kept_program}."
        error.args = (message,)
        self._report.error = {"message": message, "exit_code": error.exit_code, **details}
        error.report = self._report.to_json()
        if self._folder is not None:
            self._folder.commit(self._report)
