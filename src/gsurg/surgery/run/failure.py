"""Turns the error that ended a run into a message with a next step, and keeps what that step needs."""

from contextlib import suppress
from typing import Any, NamedTuple

from gsurg.host.steps import Steps
from gsurg.surgery.errors import CheckError, Error
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.job import Job
from gsurg.surgery.run.state import RunState
from gsurg.surgery.storage.run_folder import RunFolder
from gsurg.surgery.verify.verdict import BrokenPromise

_SUFFIXES = {"onnx": ".onnx", "aten": ".pt2", "edge": ".pte", "pte": ".pte"}


class LastGood(NamedTuple):
    """The last torch program of a run, which is kept if a conversion fails."""

    stage: int
    program: Program
    steps: Steps


def describe_failure(
    error: Error, job: Job, state: RunState, folder: RunFolder | None, last_aten: LastGood | None
) -> dict[str, Any]:
    """Build the report's `error`, and give the error the same message, which names the stage."""
    stage = state.stages[-1]
    details: dict[str, Any] = {"stage": stage.name, "first_divergence": None, "reproduce": None}
    message = f"{stage.name} failed: {error}" if isinstance(error, CheckError) else str(error)
    # When a conversion fails, the work on the torch program is not lost.
    is_converted = any(each.name == call.name for each in state.stages for call in job.conversions)
    is_temporary = job.label is not None and not job.capture
    model, passes = None if is_temporary else job.path, state.done
    if isinstance(error, CheckError) and (is_converted or is_temporary) and last_aten and folder:
        with suppress(CheckError):
            index, program, steps = last_aten
            last_good = folder.keep_model(index, state.stages[index], program, steps)
            details["last_good"] = str(last_good)
            model, passes = (last_good, passes[index:]) if is_temporary else (model, passes)
    if isinstance(error, BrokenPromise):
        details["first_divergence"] = error.first_divergence
        if folder is not None and not job.capture:
            kept = error.sample is not None and folder.keep_failure(error.sample)
            retry = folder.path / f"retry{_SUFFIXES[stage.level]}"
            details["reproduce"] = job.command(model, passes, folder.failure if kept else None, retry)
            message += f"\nNo model was written. To reproduce: {details['reproduce']}"
    if "last_good" in details:
        message += f"\nThe last good program is kept as {details['last_good']}."
    error.args = (message,)
    return {"message": message, "exit_code": error.exit_code, **details}
