"""A workbench in a process of its own, so that keys stay quick while it works and a crash ends only that work."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Self, TypeVar, cast

from gsurg.inspect.diff.tracing import OnProgress
from gsurg.inspect.workbench import Workbench, WorkbenchSettings
from gsurg.surgery.errors import CheckError, Error, brief
from gsurg.surgery.run.collector import seldom_collecting

_T = TypeVar("_T")


class Cancelled(Exception):
    """Raise it from a progress callback to stop the work."""


class Remote:
    def __init__(self, request: WorkbenchSettings) -> None:
        self._request = request
        self._lock = threading.Lock()
        self._is_closed = False
        self._process, self._pipe = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        self._process.terminate()
        self._process.join(0.5)
        self._process.kill()  # it is deep in a runtime; a later run sweeps its temporary files

    def call(self, method: Callable[..., _T], *arguments: Any, progress: OnProgress) -> _T:
        """Runs a method of `Workbench`, and waits for it. Raises Error or Cancelled."""
        with self._lock:
            if self._is_closed:
                raise Cancelled
            if not self._process.is_alive():
                self._process, self._pipe = self._start()
            try:
                self._pipe.send((method, arguments))
                result = self._wait(progress)
            except (EOFError, OSError) as error:
                self._process.join(1)
                raise CheckError(
                    f"the runtime crashed (exit code {self._process.exitcode}). Try other --inputs, or a smaller --dim."
                ) from error
        if isinstance(result, Exception):
            raise result
        return cast(_T, result)

    def _wait(self, progress: OnProgress) -> Any:
        while True:
            is_done, message = self._pipe.recv()
            if is_done:
                return message
            try:
                progress(*message)
            except Cancelled:
                self._pipe.send(None)

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._request, theirs), daemon=True)
        process.start()
        theirs.close()
        return process, ours


def _serve(request: WorkbenchSettings, pipe: Connection) -> None:
    def progress(text: str, share: float) -> None:
        if pipe.poll():
            raise Cancelled
        pipe.send((False, (text, share)))

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (1, 2):  # a library's warning would land on the inspector's screen
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    with suppress(EOFError, OSError, KeyboardInterrupt), seldom_collecting(), Workbench(request) as bench:
        while True:
            if (order := pipe.recv()) is None:
                continue
            method, arguments = order
            try:
                result = method(bench, *arguments, progress=progress)
            except (Error, Cancelled) as error:
                result = error
            except Exception as error:
                result = CheckError(
                    f"{type(error).__name__}: {brief(error)}. `gsurg diff --debug` shows where."
                )
            pipe.send((True, result))
