"""Runs a model in a forked process, since some of onnxruntime's kernels crash on an empty tensor."""

import faulthandler
import os
import pickle
import select
import signal
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import Error, RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.background import finish_tasks
from gsurg.surgery.runtimes.remembering import Remembering
from gsurg.surgery.runtimes.session import Session

CAN_ISOLATE = sys.platform == "linux"
"""Windows has no fork, and macOS's system libraries do not survive one."""
_MOST_SECONDS = 120
"""The inputs are tiny, so a kernel that takes this long is in an endless loop."""
# A fork copies the locks of all threads, but only one thread. A child that needs a lock which another thread held
# at that moment sleeps for good. That is rare and says nothing about the model, so it is forked again.
_STALL_SECONDS, _ATTEMPTS = 1.0, 4


class RuntimeCrash(RunError):
    """The runtime took its process down."""


def run_isolated(session: Session, feeds: Mapping[str, Any]) -> Arrays:
    """Call a loaded session in a child process. Raise RuntimeCrash if that process dies or always hangs."""
    if isinstance(session, Remembering):
        return session.run_by(run_isolated, feeds)
    finish_tasks()
    for _ in range(_ATTEMPTS):
        if (answer := _ask_child(session, feeds)) is not None:
            outcome: Arrays | Error = pickle.loads(answer)
            if isinstance(outcome, Error):
                raise outcome
            return outcome
    raise RuntimeCrash("it hangs the runtime's process")


def _ask_child(session: Session, feeds: Mapping[str, Any]) -> bytes | None:
    """Return the pickled outcome of the call, or None if the child stalled."""
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about the runtime's threads
        child = os.fork()
    if child == 0:
        _answer(session, feeds, writer)
    os.close(writer)
    answer = None
    try:
        with os.fdopen(reader, "rb") as pipe:
            answer = None if _stalls(child, reader) else pipe.read()
    finally:
        if answer is None:
            os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
    if answer is not None and status:
        raise RuntimeCrash("it crashes the runtime's process")
    return answer


def _stalls(child: int, reader: int) -> bool:
    """Wait until the child writes or ends. Return True as soon as it sleeps without using any CPU time."""
    poll, last = select.poll(), None
    poll.register(reader, select.POLLIN)
    while not poll.poll(1000 * _STALL_SECONDS):
        fields = Path(f"/proc/{child}/stat").read_bytes().rpartition(b")")[2].split()
        state, used = fields[0], fields[11:13]  # fields 3, 14 and 15 in proc_pid_stat(5)
        if state == b"S" and used == last:
            return True
        last = used
    return False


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
