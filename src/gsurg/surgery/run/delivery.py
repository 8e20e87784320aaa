"""The last stage of a run: writes the result aside, checks it as a user would load it, and puts it in place."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gsurg.host.meta import fingerprint
from gsurg.surgery.errors import Error, InputError
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.job import Job
from gsurg.surgery.run.report import Listener, Stage
from gsurg.surgery.run.state import RunState
from gsurg.surgery.runtimes import providers
from gsurg.surgery.runtimes.background import Task, abandon_tasks
from gsurg.surgery.runtimes.onnxruntime import SHIPPED, OnnxRuntime
from gsurg.surgery.samples import saved
from gsurg.surgery.storage import meta, publish
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.verifier import Verifier


@dataclass
class _Draft:
    """A stage as it is written beside the output, before it takes that place."""

    source: Program
    path: Path
    data: list[Path]
    fingerprint: Task[dict[str, Any]]
    loaded: Program | None = None


class Delivery:
    def __init__(self, job: Job, listener: Listener, scratch: Scratch, cleanup: ExitStack) -> None:
        self._job, self._listener, self._scratch, self._cleanup = job, listener, scratch, cleanup
        self._is_locked = False
        self._early: Task[Program | None] | None = None
        self._draft: _Draft | None = None
        self.runtime: str | None = None
        """The name of the runtime that ran the result."""
        if job.settings.provider and not job.settings.verify:
            raise InputError("--provider says where to run the checks, and --no-verify skips them. Keep one.")
        if job.settings.provider and job.output is not None and job.output.suffix.lower() != ".onnx":
            raise InputError(f"--provider is for onnxruntime, which cannot run {job.output}. Leave it out.")
        self._provider = providers.choose(job.settings.provider) if job.settings.provider else None

    def write_early(self, last: Program, verifier: Verifier) -> None:
        """Write what should be the last stage before it is checked, so that its file is run at the same time."""
        job = self._job
        # A checkpoint puts its own copy in the stage's place, and that is then what must be written.
        if job.checkpoints or self._provider or not last.prepare_to_run_ahead(SHIPPED):
            return
        if (output := job.output) is None or not output.parent.is_dir():  # a run that fails makes no folder
            return

        def write() -> Program | None:
            try:
                self._draft = self._write_aside(output, last)
                return self._read_back(self._draft)
            except (Error, OSError):
                return None  # `deliver` tries again, and reports it

        self._early = Task(write)
        verifier.expect_file(self._early)

    def deliver(self, state: RunState, stage: Stage) -> None:
        if self._job.output is not None:
            self._write(self._job.output, state, stage)
        else:  # the model in memory gets the checks that the file would
            stage.bytes = state.program.size()
            self._check(state.program, state, stage)
            stage.status = "unchanged"

    def lock(self) -> None:
        """Keep other runs from replacing this output, from now to the end of the run."""
        output = self._job.output
        if output is not None and not self._is_locked and os.access(output.parent, os.W_OK):
            self._cleanup.enter_context(publish.locked(output))
            self._is_locked = True

    def _write(self, output: Path, state: RunState, stage: Stage) -> None:
        job, last = self._job, state.program
        self._listener.working(f"writing {output}")
        if self._early is not None:
            self._early.result()
        draft = self._draft if self._draft and self._draft.source is last else self._write_aside(output, last)
        staged, data = draft.path, draft.data
        stage.bytes = sum(file.stat().st_size for file in (staged, *data))
        if (plan := last.streaming()) and plan["first"]:
            stage.notes.append(f"its first graph is {plan['first']['file']}, which must stay beside it")
        if job.settings.verify or job.target or job.accept:
            self._listener.working(f"checking {output.name}")
            written = self._read_back(draft)
            try:
                self._check(written, state, stage)
            finally:
                abandon_tasks()
                written.close()
        meta.write(meta.meta_path(staged), draft.fingerprint.result(), last, state.steps, state.assumptions)
        if state.saved and (job.is_raw_export or not state.done):
            saved.write(state.saved, staged)
            data.append(saved.path_for(staged))

        self.lock()
        replaces_input = job.path is not None and output.resolve() == job.path.resolve()
        if replaces_input:
            last.close()  # Windows renames nothing over an open file
        publish.publish(staged, data, output, keep=[] if replaces_input else last.files)
        if replaces_input:
            state.program = load_program(output, self._scratch, trust_pt2=job.settings.trust_pt2)
        stage.status = "written"

    def _write_aside(self, output: Path, program: Program) -> _Draft:
        output.parent.mkdir(parents=True, exist_ok=True)
        path = self._cleanup.enter_context(Scratch(output.parent)).path / output.name
        data = program.save(path, external_data=self._job.settings.external_data)
        return _Draft(program, path, data, Task(partial(fingerprint, path)))

    def _read_back(self, draft: _Draft) -> Program:
        if draft.loaded is None:
            job = self._job
            is_trusted = job.settings.trust_pt2 or bool(job.capture) or job.path is None
            draft.loaded = load_program(draft.path, self._scratch, trust_pt2=is_trusted)
            draft.loaded.follow(draft.source)
            self._cleanup.callback(draft.loaded.close)
        return draft.loaded

    def _check(self, result: Program, state: RunState, stage: Stage) -> None:
        provider = self._provider
        if provider is not None and result.level != "onnx":
            raise InputError("--provider is for onnxruntime, and the result is no ONNX model. Leave it out.")
        if state.verifier is not None:
            state.verifier.on_sample = lambda label: self._listener.working(f"checking the result on {label}")
            stage.verdict = state.verifier.check_file(state.program, result, OnnxRuntime(False, provider))
            self.runtime = result.runtime
            if shortfall := result.runtime_shortfall():
                stage.notes.append(
                    f"WARNING: {shortfall}, so the check computed it from complex ones. "
                    "For a file that runs here, add the pass lower-istft or strip-istft"
                )
        if provider is not None:
            self.runtime = f"{result.runtime} ({provider.name})"
            stage.figures["provider"] = {
                "name": provider.name,
                "left_on_cpu": dict(provider.left_on_cpu or {}),
            }
            stage.notes += provider.notes()
        if self._job.target is not None:
            self._job.target.accept(state, result, stage)
        if self._job.accept is not None:
            self._job.accept(state, result, stage)
