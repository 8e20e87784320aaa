"""Turns a crash in native code into a message and an exit code.

Runtimes do crash on damaged models, and no handler inside the process can be relied on after that.
The whole command goes on in a child. On Linux that is a fork, which costs no second start-up. Windows has no fork,
and macOS's system libraries do not survive one, so there it is a fresh interpreter.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from gsurg.surgery.errors import failure_report

_FORKS = sys.platform == "linux"
_WATCHER = "_GSURG_WATCHER"
"""In a fresh child's environment, its parent's process id."""
_START = "import sys; sys.argv[0] = 'gsurg'; from gsurg.cli import main; main()"
_PR_SET_PDEATHSIG = 1
_FIRST_WINDOWS_FAULT = 0x80000000
# Ctrl-C reaches the whole process group, so signals this many seconds apart count as one keypress.
_SAME_KEYPRESS = 0.5


def continue_in_child() -> None:
    """Return in a child. The parent waits for it, and exits with its code or a message on its crash."""
    if parent := int(os.environ.pop(_WATCHER, 0)):
        threading.Thread(target=_end_after, args=(parent,), daemon=True).start()
    elif threading.active_count() > 1:
        return
    else:
        try:
            (_fork if _FORKS else _spawn)()
        except OSError:
            return
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt_once)


def _fork() -> None:
    import ctypes

    parent = os.getpid()
    if child := os.fork():
        _watch(child, lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    # Whoever kills gsurg expects its work to stop.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _spawn() -> NoReturn:
    command = [sys.executable, "-P", "-c", _START, *sys.argv[1:]]
    child = subprocess.Popen(command, env=os.environ | {_WATCHER: str(os.getpid())}, close_fds=False)

    def wait() -> int:
        while child.poll() is None:  # on Windows, a blocking wait would hold back the signal handlers
            time.sleep(0.02)
        return child.returncode

    _watch(child.pid, wait)


def _end_after(parent: int) -> NoReturn:
    """Wait for the parent to end, and end too."""
    if sys.platform == "win32":
        import _winapi

        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.1)
    os._exit(1)


def _interrupt_once(number: int, frame: FrameType | None) -> NoReturn:
    signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _watch(child: int, wait: Callable[[], int]) -> NoReturn:
    interrupts: list[float] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        """Pass a signal on to the child. A second Ctrl-C kills it, since Python cannot interrupt a runtime."""
        interrupts.append(time.monotonic())
        is_second = interrupts[-1] - interrupts[0] > _SAME_KEYPRESS
        if sys.platform != "win32":
            os.kill(child, signal.SIGKILL if is_second else number)
        elif is_second:  # the console has passed the first one on, and the child ends with this process
            _fail("interrupted.", 130)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    code = wait()
    if 0 <= code < _FIRST_WINDOWS_FAULT:
        os._exit(code)
    if interrupts:
        _fail("interrupted.", 130)
    cause = signal.Signals(-code).name if code < 0 else f"0x{code:X}"
    if cause == "SIGKILL":
        _fail(
            "killed, most likely for lack of memory. Try smaller --inputs or --dim sizes, or --no-verify.", 1
        )
    _fail(
        f"a runtime crashed ({cause}), most likely on a damaged or unusual model. Inputs and "
        "earlier outputs are unharmed. Export the model again, or try other --inputs; --debug shows where.",
        2,
    )


def _fail(message: str, code: int) -> NoReturn:
    clear_spinner = "\r\x1b[2K\x1b[?25h" if sys.stderr.isatty() else ""
    print(f"{clear_spinner}error: {message}", file=sys.stderr, flush=True)
    if "--json" in sys.argv:
        print(json.dumps(failure_report(message, code)), flush=True)
    os._exit(code)
