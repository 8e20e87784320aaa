"""Gives a second core the loads and runs that a check will need later.

onnxruntime releases Python's lock while it works. It loads on one thread, and a short run gains little from a second.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")
_waiting: deque["Task[Any]"] = deque()
_working = threading.Lock()
"""Held by the background thread, which ends when nothing is waiting."""


class Task(Generic[Result]):
    """Work that is done once: by the background thread, or by whoever asks for its result first."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work, self._claim, self._outcome = work, threading.Lock(), Future[Result]()
        _waiting.append(self)
        if not _working.locked():
            threading.Thread(target=_work_off).start()

    def result(self) -> Result:
        """Return what the work gave, or raise what it raised. While another thread is at it, do other tasks."""
        self.attempt()
        while not self._outcome.done() and _do_next():
            pass
        return self._outcome.result()

    def attempt(self) -> None:
        """Do the work, unless a thread has begun it."""
        if self._claim.acquire(blocking=False):
            try:
                self._outcome.set_result(self._work())
            except BaseException as error:
                self._outcome.set_exception(error)
                if isinstance(error, KeyboardInterrupt):
                    raise
            finally:
                del self._work  # it may hold a session


def finish_tasks() -> None:
    """Do what is waiting, and wait for the background thread. A fork must not copy a lock that it holds."""
    while _do_next():
        pass
    with _working:
        pass


def abandon_tasks() -> None:
    """Begin no further task unless its result is asked for, and wait for the one that has begun."""
    _waiting.clear()
    finish_tasks()


def _do_next() -> bool:
    try:
        task = _waiting.popleft()
    except IndexError:
        return False
    task.attempt()
    return True


def _work_off() -> None:
    # A task that arrives just before the lock is released starts no thread, so look again after that.
    while _waiting and _working.acquire(blocking=False):
        try:
            while _do_next():
                pass
        finally:
            _working.release()
