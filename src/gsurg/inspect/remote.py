"""A workbench in a child process, so that keys stay quick while it works and a crash ends only that work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from gsurg.inspect.workbench import Workbench, WorkbenchSettings
from gsurg.surgery.errors import CheckError, Crash
from gsurg.surgery.run.collector import seldom_collecting
from gsurg.surgery.worker import Cancelled, Worker, WorkerDied

__all__ = ["Cancelled", "Remote"]

_T = TypeVar("_T")


class Remote(Worker):
    """`call` takes a method of `Workbench`, its arguments, and its `progress` callback."""

    def __init__(self, settings: WorkbenchSettings) -> None:
        super().__init__(partial(_workbench, settings))
        self.settings = settings

    def call(self, function: Callable[..., _T], *arguments: Any, **callbacks: Callable[..., None]) -> _T:
        try:
            return super().call(function, *arguments, **callbacks)
        except WorkerDied as error:
            raise CheckError(f"{error}. Try other --inputs, or a smaller --dim.") from error
        except Crash as error:
            raise CheckError(f"{error}. `gsurg diff --debug` shows where.") from error


@contextmanager
def _workbench(settings: WorkbenchSettings) -> Iterator[Workbench]:
    with seldom_collecting(), Workbench(settings) as bench:
        yield bench
