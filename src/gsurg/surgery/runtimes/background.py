"""Gives a second core the loads and runs that a check will need later.

onnxruntime releases Python's lock while it works. It loads on one thread, and a short run gains little from a second.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class Task(Generic[Result]):
    """Work that is done once: by the background thread, or by whoever asks for its result first."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work, self._claim, self._outcome = work, threading.Lock(), Future[Result]()
        _own_queue().add(self)

    def result(self) -> Result:
        """Return what the work gave, or raise what it raised. While another thread is at it, do other tasks."""
        self.attempt()
        while not self._outcome.done() and _own_queue().do_next():
            pass
        return self._outcome.result()

    def attempt(self) -> None:
        """Do the work, unless a thread has begun it."""
        if self._claim.acquire(blocking=False):
            try:
                self._outcome.set_result(self._work())
            except BaseException as error:
                self._outcome.set_exception(error)
                if (
                    isinstance(error, KeyboardInterrupt)
                    and threading.current_thread() is threading.main_thread()
                ):
                    raise
            finally:
                del self._work  # it may hold a session


def finish_tasks() -> None:
    """Do what is waiting, and wait for the background thread. A fork must not copy a lock that it holds."""
    queue = _own_queue()
    queue.do_all()
    with queue.working:
        pass


def abandon_tasks() -> None:
    """Begin no further task unless its result is asked for, and wait for the one that has begun."""
    _own_queue().waiting.clear()
    finish_tasks()


class _Queue:
    """The tasks of one calling thread. Runs on several threads thus never wait for one another."""

    def __init__(self) -> None:
        self.waiting: deque[Task[Any]] = deque()
        self.working = threading.Lock()
        """Held by the background thread, which ends when nothing is waiting."""

    def add(self, task: Task[Any]) -> None:
        self.waiting.append(task)
        if not self.working.locked():
            threading.Thread(target=self._work_off).start()

    def do_next(self) -> bool:
        try:
            task = self.waiting.popleft()
        except IndexError:
            return False
        task.attempt()
        return True

    def do_all(self) -> None:
        while self.do_next():
            pass

    def _work_off(self) -> None:
        _threads.queue = self
        # A task that arrives just before the lock is released starts no thread, so look again after that.
        while self.waiting and self.working.acquire(blocking=False):
            try:
                self.do_all()
            finally:
                self.working.release()


_threads = threading.local()


def _own_queue() -> _Queue:
    queue: _Queue = vars(_threads).setdefault("queue", _Queue())
    return queue
