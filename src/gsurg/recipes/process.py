"""Runs a job in a process of its own, which a crash in native code takes down alone."""

import faulthandler
import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any

from gsurg.recipes.cache import Cache
from gsurg.recipes.fields import in_recipe_terms
from gsurg.recipes.outcome import Outcome
from gsurg.recipes.recipe import JobSpec
from gsurg.surgery.errors import Error, brief
from gsurg.surgery.run.collector import seldom_collecting, skip_collection_at_exit
from gsurg.surgery.run.report import Listener, Report, Stage
from gsurg.surgery.storage.run_folder import RunFolder

_GRACE_SECONDS = 10


@dataclass
class Done:
    outcome: Outcome
    reads: dict[str, str]
    cache_trouble: str | None = None


def run(job: JobSpec, cache: Cache, listener: Listener, *, debug: bool) -> Done:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(job, cache, sender, debug))
    # The order of a set of names must not reach a model's bytes, in any library.
    os.environ.setdefault("PYTHONHASHSEED", "0")
    child.start()
    sender.close()
    doing, stages = "starting", []
    try:
        while not isinstance(message := _receive(receiver, child), Done | None):
            if isinstance(message, str):
                listener.working(doing := message)
            else:
                stages.append(message)
                listener.finished(message)
        child.join(_GRACE_SECONDS)
    finally:
        for stop in (child.terminate, child.kill):
            if child.is_alive():
                stop()
                child.join(_GRACE_SECONDS)
        receiver.close()
    done = message or Done(Outcome(job.name, str(job.output), error=_death(child.exitcode or 0, doing)), {})
    if done.outcome.report is None:
        done.outcome.report = _report_failure(job, done.outcome.error or "", stages)
    return done


def _receive(receiver: Connection, child: Any) -> Any:
    """None once the child has died. A process that it started may keep the pipe open."""
    with suppress(EOFError, OSError):
        while True:
            was_alive = child.is_alive()
            if receiver.poll(0.5):
                return receiver.recv()
            if not was_alive:
                break
    return None


def _death(code: int, doing: str) -> str:
    cause = f"exit code {code}"
    with suppress(ValueError):
        cause = signal.Signals(-code).name
    advice = "It may have run out of memory." if cause == "SIGKILL" else "--debug shows where."
    return f"its process died of {cause}; the last step was: {doing}. {advice}"


def _report_failure(job: JobSpec, message: str, stages: list[Stage]) -> dict[str, Any]:
    """For a job that left no report, whose run folder would otherwise tell of an earlier success."""
    error = {"message": message, "exit_code": 1, "stage": None, "first_divergence": None, "reproduce": None}
    report = Report(None, run_dir=str(job.run_dir), stages=stages, error=error)
    with suppress(Error, OSError):
        folder = RunFolder(job.run_dir, job.inputs)
        with folder.scratch:
            folder.commit(report)
    return report.to_json()


class _Sender:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def working(self, text: str) -> None:
        self._connection.send(text)

    def finished(self, stage: Stage) -> None:
        self._connection.send(replace(stage, rows=None, changes=[]))


def _serve(job: JobSpec, cache: Cache, connection: Connection, debug: bool) -> None:
    _settle_in(debug)
    done = Done(Outcome(job.name, str(job.output)), {})
    try:
        with seldom_collecting():
            from gsurg.recipes.work import Work

            done.reads = Work(job, cache, _Sender(connection), done.outcome).run()
        done.outcome.status = "passed"
    except KeyboardInterrupt:
        done.outcome.error = "it was interrupted."
    except (Exception, SystemExit) as error:
        if debug:
            traceback.print_exc()
        done.outcome.error, done.outcome.report = _explain(error), getattr(error, "report", None)
    done.cache_trouble = cache.trouble
    with suppress(OSError):
        connection.send(done)


def _explain(error: BaseException) -> str:
    if isinstance(error, Error):
        return in_recipe_terms(str(error))
    if isinstance(error, MemoryError):
        return "out of memory. Try smaller inputs or dims, or verify = false."
    if isinstance(error, OSError):
        return f"cannot write or read {error.filename or 'a file'}: {error.strerror}. Check the free space."
    if isinstance(error, SystemExit):
        return f"the recipe's Python code called exit({error.code!r})."
    return f"{type(error).__name__}: {brief(error)}. This is a fault in gsurg; --debug shows where."


def _settle_in(debug: bool) -> None:
    os.dup2(2, 1)  # stdout is for the report
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.dont_write_bytecode = (
        True  # Python would take a file that changed within a second for its old bytecode
    )
    skip_collection_at_exit()
    if debug:
        faulthandler.enable()
    else:
        logging.disable(logging.ERROR)
        warnings.simplefilter("ignore")
    # Ctrl-C reaches the parent too, which then asks once, so that cleaning up is not interrupted.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
