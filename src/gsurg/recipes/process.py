"""Runs a job in a child process, so that a crash in native code fails only that job."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from gsurg.recipes.cache import Cache
from gsurg.recipes.outcome import Outcome
from gsurg.recipes.recipe import JobSpec, in_recipe_terms
from gsurg.surgery.errors import Error, explain
from gsurg.surgery.run.collector import seldom_collecting
from gsurg.surgery.run.quiet import quiet_libraries
from gsurg.surgery.run.report import Listener, Report, Stage
from gsurg.surgery.storage.run_folder import RunFolder
from gsurg.surgery.worker import Worker, WorkerDied

# How long an interrupted job may take to delete its temporary models before it is killed.
_GRACE_SECONDS = 10


@dataclass
class FinishedJob:
    outcome: Outcome
    reads: dict[str, str] = field(default_factory=dict)
    """The digest of all that the job read beyond what its recipe names."""
    cache_trouble: str | None = None


@dataclass
class _Relay:
    """A listener in the child, made of callbacks to the parent."""

    working: Callable[[str], None]
    send_stage: Callable[[Stage], None]

    def finished(self, stage: Stage) -> None:
        # Rows and changes are large, and the parent shows neither.
        self.send_stage(replace(stage, rows=None, changes=[]))


def worker(*, is_quiet: bool) -> Worker:
    # With a fixed hash seed, no library can leak the order of a set into a model's bytes.
    environment = {"PYTHONHASHSEED": "0", **os.environ}
    return Worker(is_quiet=is_quiet, grace_seconds=_GRACE_SECONDS, environment=environment)


def run(job: JobSpec, cache: Cache, listener: Listener, *, debug: bool) -> FinishedJob:
    steps, stages = ["starting"], list[Stage]()

    def working(text: str) -> None:
        steps.append(text)
        listener.working(text)

    def finished(stage: Stage) -> None:
        stages.append(stage)
        listener.finished(stage)

    try:
        with worker(is_quiet=False) as child:
            done = child.call(run_in_child, job, cache, debug, working=working, send_stage=finished)
    except WorkerDied as death:
        advice = "It may have run out of memory." if death.cause == "SIGKILL" else "--debug shows where."
        error = f"its process died of {death.cause}; the last step was: {steps[-1]}. {advice}"
        done = FinishedJob(Outcome(job.name, str(job.output), error=error))
    if done.outcome.report is None:
        done.outcome.report = _report_failure(job, done.outcome.error or "", stages)
    return done


def _report_failure(job: JobSpec, message: str, stages: list[Stage]) -> dict[str, Any]:
    """Write a report for a job that left none. Its run folder would otherwise tell of an earlier success."""
    error = {"message": message, "exit_code": 1, "stage": None, "first_divergence": None, "reproduce": None}
    report = Report(None, run_dir=str(job.run_dir), stages=stages, error=error)
    with suppress(Error, OSError):
        folder = RunFolder(job.run_dir, job.inputs)
        with folder.scratch:
            folder.commit(report)
    return report.to_json()


def run_in_child(_: None, job: JobSpec, cache: Cache, debug: bool, **callbacks: Any) -> FinishedJob:
    sys.stdout = sys.stderr  # which escapes what the locale cannot print
    # Python would take the old bytecode for a module that changed within the same second.
    sys.dont_write_bytecode = True
    done = FinishedJob(Outcome(job.name, str(job.output)))
    try:
        with quiet_libraries(debug=debug), seldom_collecting():
            from gsurg.recipes.work import JobRun

            listener: Any = _Relay(**callbacks)
            done.reads = JobRun(job, cache, listener, done.outcome).run()
        done.outcome.status = "passed"
    except SystemExit as error:
        done.outcome.error = f"the recipe's Python code called exit({error.code!r})."
    except (Exception, KeyboardInterrupt) as error:
        if debug:
            traceback.print_exc()
        done.outcome.error = in_recipe_terms(explain(error)[0])
        done.outcome.report = getattr(error, "report", None)
    done.cache_trouble = cache.trouble
    return done
