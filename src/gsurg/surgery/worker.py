"""Runs functions in a child process, where a crash in native code ends only that work.

The child is a fresh interpreter, so this needs no fork, and the caller's main module is not imported again. The
two exchange pickles over the child's stdin and stdout. The child ends as soon as its parent does.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, Self, TypeVar

from gsurg.surgery.errors import Crash, Error, RunError, brief

_T = TypeVar("_T")
_Inbox = SimpleQueue[bytes | None]
_START = f"import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; import {__name__} as w; w.serve()"
# A process that the child has forked can keep the pipe open, so the parent also looks whether the child is alive.
_POLL_SECONDS = 0.5


class Cancelled(Exception):
    """Raise it from a callback of `Worker.call` to stop that call."""


class WorkerDied(RunError):
    """The child ended during a call. `cause` is a signal's name, or `exit code N`."""

    def __init__(self, code: int) -> None:
        self._code, self.cause = code, f"exit code {code}"
        with suppress(ValueError):
            self.cause = signal.Signals(-code).name
        super().__init__(f"the runtime crashed or ran out of memory ({self.cause})")

    def __reduce__(self) -> tuple[Any, ...]:
        """Let it be pickled, as it is when the process that met it is itself a worker."""
        return type(self), (self._code,), vars(self) | {"args": self.args}


class Worker:
    """A child process that holds one object, and runs functions on it. After a crash, the next call starts anew."""

    def __init__(
        self,
        state: Callable[[], AbstractContextManager[Any]] = nullcontext,
        *,
        is_quiet: bool = True,
        grace_seconds: float = 0.5,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Start the child, which enters `state()` and holds what that gives.

        What the child prints goes to stderr, unless `is_quiet`. It has `grace_seconds` to clean up when closed.
        """
        self._state = state
        self._is_quiet = is_quiet
        self._grace = grace_seconds
        self._environment = environment
        self._lock, self._is_closed, self._is_busy = threading.Lock(), False, False
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the child. Another thread may be waiting in `call`."""
        self._is_closed = True
        self.stop()

    def call(self, function: Callable[..., _T], *arguments: Any, **callbacks: Callable[..., None]) -> _T:
        """Return `function(state, *arguments, **callbacks)` from the child. The callbacks run in this process.

        Raises WorkerDied, Cancelled, the function's own Error, or Crash in place of any other exception.
        """
        with self._lock:
            if self._is_closed:
                raise Cancelled
            if self._is_busy or self._process.poll() is not None:  # it died, or a callback broke a call off
                self.stop()
                self._start()
            self._is_busy = True
            self._send((function, arguments, list(callbacks)))
            while (message := self._receive())[0] in callbacks:
                try:
                    callbacks[message[0]](*message[1])
                except Cancelled:
                    self._send("cancel")
            self._is_busy = False
        if isinstance(message[1], Exception):
            raise message[1]
        result: _T = message[1]
        return result

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if self._is_quiet else None,
            env=self._environment,
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._outbox, self._inbox = self._process.stdin, _listen(self._process.stdout, lambda: None)
        self._is_busy = False
        self._send(self._state)

    def stop(self) -> None:
        """End the child, and with it any call. The next call starts another."""
        if self._is_busy:
            self._process.terminate()
        else:
            self._send("stop")
        try:
            self._process.wait(self._grace)
        except subprocess.TimeoutExpired:  # it is deep in a runtime; a later run sweeps its temporary files
            self._process.kill()
            self._process.wait()
        with suppress(OSError):
            self._outbox.close()

    def _send(self, message: Any) -> None:
        data = pickle.dumps(message)
        with suppress(OSError, ValueError):  # the child is gone, as `_receive` will find
            _write(self._outbox, data)

    def _receive(self) -> Any:
        while True:
            has_ended = self._process.poll() is not None
            with suppress(Empty):
                if (data := self._inbox.get(timeout=_POLL_SECONDS)) is not None:
                    return pickle.loads(data)
                has_ended = True
            if has_ended:
                raise WorkerDied(self._process.wait())


def serve() -> None:
    """Answer the parent's calls until it says stop. This is the child's main function."""
    inbox, outbox = _listen(os.fdopen(os.dup(0), "rb"), lambda: os._exit(1)), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Ctrl-C reaches the parent too, which then asks once, so that cleaning up is not interrupted.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def callback(name: str) -> Callable[..., None]:
        def send(*arguments: Any) -> None:
            if not inbox.empty():  # only "cancel" comes during a call
                raise Cancelled
            _write(outbox, pickle.dumps((name, arguments)))

        return send

    with suppress(KeyboardInterrupt, BrokenPipeError), pickle.loads(inbox.get() or b"")() as state:
        while (order := pickle.loads(inbox.get() or b"")) != "stop":
            if order == "cancel":
                continue
            function, arguments, names = order
            try:
                result = function(state, *arguments, **{name: callback(name) for name in names})
            except (Error, Cancelled) as error:
                result = error
            except Exception as error:
                result = Crash(f"{type(error).__name__}: {brief(error)}")
            _write(outbox, pickle.dumps((None, result)))


def _write(stream: IO[bytes], data: bytes) -> None:
    """Send a pickle inside another, so that the listening thread need not import what the inner one names."""
    pickle.dump(data, stream)
    stream.flush()


def _listen(stream: IO[bytes], at_end: Callable[[], None]) -> _Inbox:
    """Read messages in a thread, and queue None after the last. Windows cannot poll a pipe."""
    inbox = _Inbox()

    def read() -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), stream:
            while True:
                inbox.put(pickle.load(stream))
        at_end()
        inbox.put(None)

    threading.Thread(target=read, daemon=True).start()
    return inbox
