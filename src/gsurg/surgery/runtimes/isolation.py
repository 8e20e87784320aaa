"""Runs a model in a forked process, since some of onnxruntime's kernels crash on an empty tensor."""

import faulthandler
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from gsurg.surgery.errors import Error, RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.background import finish_loading
from gsurg.surgery.runtimes.remembering import Remembering
from gsurg.surgery.runtimes.session import Session

CAN_ISOLATE = sys.platform == "linux"
"""Windows has no fork, and macOS's system libraries do not survive one."""
# The inputs are tiny, so a child that takes this long is stuck on a lock that a thread of the parent held.
_MOST_SECONDS = 120


class RuntimeCrash(RunError):
    """The runtime took its process down."""


def run_isolated(session: Session, feeds: Mapping[str, Any]) -> Arrays:
    """Call a loaded session in a child process. Raise RuntimeCrash if that process dies."""
    if isinstance(session, Remembering):
        return session.run_by(run_isolated, feeds)
    finish_loading()
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about the runtime's threads
        child = os.fork()
    if child == 0:
        _answer(session, feeds, writer)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise RuntimeCrash("it crashes the runtime's process")
    outcome: Arrays | Error = pickle.loads(answer)
    if isinstance(outcome, Error):
        raise outcome
    return outcome


def _answer(session: Session, feeds: Mapping[str, Any], writer: int) -> None:
    status = 1
    try:
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_MOST_SECONDS)
        try:
            outcome: Arrays | Error = session(feeds)
        except Error as error:
            outcome = error
        with os.fdopen(writer, "wb") as pipe:
            pickle.dump(outcome, pipe)
        status = 0
    finally:
        os._exit(status)
