"""Turns a crash in native code into a message and an exit code.

Runtimes do crash on damaged models, and no handler inside the process can be relied on after that.
The whole command goes on in a fork, which costs no second start-up. Where there is no fork, it runs unguarded.
"""

import json
import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import NoReturn

from gsurg.surgery.errors import failure_report

_PR_SET_PDEATHSIG = 1
# Ctrl-C reaches the whole process group, so signals this many seconds apart count as one keypress.
_SAME_KEYPRESS = 0.5


def continue_in_child() -> None:
    """Fork, and return in the child. The parent waits for it, and exits with its code or a message on its crash."""
    if not hasattr(os, "fork") or threading.active_count() > 1:
        return
    parent = os.getpid()
    try:
        child = os.fork()
    except OSError:
        return
    if child:
        _watch(child)
    _end_with(parent)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt_once)


def _interrupt_once(number: int, frame: FrameType | None) -> NoReturn:
    signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _watch(child: int) -> NoReturn:
    interrupts: list[float] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        """Pass a signal on to the child. A second Ctrl-C kills it, since Python cannot interrupt a runtime."""
        interrupts.append(time.monotonic())
        os.kill(child, signal.SIGKILL if interrupts[-1] - interrupts[0] > _SAME_KEYPRESS else number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code >= 0:
        os._exit(code)
    if interrupts:
        _fail("interrupted.", 130)
    if -code == signal.SIGKILL:
        _fail(
            "killed, most likely for lack of memory. Try smaller --inputs or --dim sizes, or --no-verify.", 1
        )
    _fail(
        f"a runtime crashed ({signal.Signals(-code).name}), most likely on a damaged or unusual model. Inputs and "
        "earlier outputs are unharmed. Export the model again, or try other --inputs; --debug shows where.",
        2,
    )


def _fail(message: str, code: int) -> NoReturn:
    clear_spinner = "\r\x1b[2K\x1b[?25h" if sys.stderr.isatty() else ""
    print(f"{clear_spinner}error: {message}", file=sys.stderr, flush=True)
    if "--json" in sys.argv:
        print(json.dumps(failure_report(message, code)), flush=True)
    os._exit(code)


def _end_with(parent: int) -> None:
    """Make this process end when its parent does, since whoever kills gsurg expects its work to stop."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        return

    def wait() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
