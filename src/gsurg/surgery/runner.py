"""Runs a job: loads the model, runs and checks each pass, then writes and checks the result."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gsurg.host.steps import Steps, describe, nest, restrict
from gsurg.surgery import formats, meta, publish
from gsurg.surgery.context import PassContext
from gsurg.surgery.errors import CheckError, Error, InputError
from gsurg.surgery.job import Job
from gsurg.surgery.protocol import Call
from gsurg.surgery.report import Listener, Report, Stage
from gsurg.surgery.run_folder import RunFolder
from gsurg.surgery.samples import Sampler
from gsurg.surgery.scratch import Scratch
from gsurg.surgery.stage import run_pass
from gsurg.surgery.verify.verdict import BrokenPromise
from gsurg.surgery.verify.verifier import Verifier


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
        self._program = formats.load(job.model, self._scratch)
        self._sampler = Sampler(self._program, job.inputs, job.dims, job.sample_rate, job.channel)
        self._steps, self._warnings = meta.inherited_steps(job.path) if job.path else (Steps(), [])
        self._verifier: Verifier | None = None
        if job.output is not None:
            publish.check_output(job.output, self._program.files[1:])

        run_dir = job.run_dir or (job.output and meta.companion(job.output, ".run"))
        self._folder = RunFolder(run_dir, job.input_paths()) if run_dir else None
        if self._folder is not None:
            cleanup.enter_context(self._folder.scratch)
        self._report = Report(str(job.path) if job.path else None, run_dir=str(run_dir) if run_dir else None)

    def execute(self) -> tuple[Any, Report, Steps]:
        self._start()
        try:
            for call in self._job.calls:
                self._apply(call)
            if self._job.output is not None:
                self._write(self._job.output)
            else:
                self._check_last()
        except Error as error:
            self._fail(error)
            raise
        self._report.verified = self._job.verify
        self._report.host_steps = [step["step"] for side in describe(self._steps).values() for step in side]
        if self._folder is not None:
            self._folder.commit(self._report)
        return self._program.export(self._job.model), self._report, self._steps

    def _start(self) -> None:
        program, report = self._program, self._report
        notes = [*(f"repaired: {line}" for line in program.repairs), *self._warnings]
        if self._job.verify:
            self._listener.working("running the original")
            self._verifier = Verifier(program, self._sampler)
            report.runtime, report.made_up = program.runtime, self._sampler.is_made_up
            report.samples = [case.sample.label for case in self._verifier.cases]
        stage = Stage("input", "loaded", program.level, notes=notes, rows=program.rows())
        stage.nodes, stage.bytes = program.node_count(), program.size()
        with self._timed(stage, self._started):
            self._keep(stage)

    def _apply(self, call: Call) -> None:
        stage = Stage(call.name, "failed", self._program.level, dict(call.given))
        context = PassContext(self._program, self._sampler)
        with self._timed(stage):
            self._listener.working(call.name)
            after = run_pass(call, context, stage, self._input_is_valid, in_place=self._verifier is None)
            if self._verifier is not None and stage.status == "changed":
                self._listener.working(f"checking {call.name}")
                stage.verdict = self._verifier.check(after, context, call.declaration.promise, stage.changes)
            self._program = after
            self._keep(stage)

        local = Steps(context.bridge.before, context.bridge.after)
        self._sampler.advance(local)
        self._steps = nest(self._steps, local)
        if context.bridge.cut:
            self._steps = restrict(self._steps, [port.name for port in after.signature().outputs])

    def _input_is_valid(self) -> bool:
        """Loads the input again, since passes may have changed it in place. Only a defect makes this needed."""
        return formats.load(self._job.model, self._scratch).defect() is None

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
                written = formats.load(staged, self._scratch)
                written.follow(last)
                stage.verdict = self._verifier.check_file(written)
                written.close()
            meta.write(meta.meta_path(staged), staged, last.signature(), self._steps)

            replaces_input = bool(last.files) and output.resolve() == last.files[0].resolve()
            if replaces_input:
                last.close()  # Windows renames nothing over an open file
            publish.publish(staged, data, output, keep=[] if replaces_input else last.files)
            if replaces_input:
                self._program = formats.load(output, self._scratch)
            stage.status = "written"
        self._report.output, self._report.meta = str(output), str(meta.meta_path(output))

    def _check_last(self) -> None:
        """With no file to check, the model in memory gets the check that the file would."""
        if self._verifier is not None:
            stage = Stage("output", "failed", self._program.level, nodes=self._program.node_count())
            with self._timed(stage):
                stage.verdict = self._verifier.check_file(self._program)
                stage.status, stage.bytes = "unchanged", self._program.size()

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
            self._folder.keep_model(len(self._report.stages) - 1, stage.name, self._program)

    def _fail(self, error: Error) -> None:
        """Names the stage in the message, and leaves a way to repeat the failure."""
        stages = self._report.stages
        details: dict[str, Any] = {"stage": stages[-1].name, "first_divergence": None, "reproduce": None}
        message = str(error)
        if isinstance(error, CheckError):
            message = f"{stages[-1].name} failed: {message}"
        if isinstance(error, BrokenPromise):
            details["first_divergence"] = error.first_divergence
            if self._folder is not None:
                kept = error.sample is not None and self._folder.keep_sample(error.sample)
                inputs = self._folder.failure if kept else None
                details["reproduce"] = self._job.command(
                    len(stages) - 1, inputs, self._folder.path / "retry.onnx"
                )
                message += f"\nNo model was written. To reproduce: {details['reproduce']}"
        error.args = (message,)
        self._report.error = {"message": message, "exit_code": error.exit_code, **details}
        error.report = self._report.to_json()
        if self._folder is not None:
            self._folder.commit(self._report)
