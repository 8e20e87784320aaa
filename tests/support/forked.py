"""Runs many commands, each in a process of its own under a cap on memory and time, but imports only once."""

import json
import os
import resource
import signal
import subprocess
import sys
from dataclasses import dataclass

SECONDS, MEMORY = 60, 6 << 30


@dataclass
class Ended:
    code: int
    said: str

    def is_clear(self, codes=(0, 1, 2)):
        blames_itself = "Traceback" in self.said or "fault in gsurg" in self.said or "it crashed" in self.said
        return self.code in codes and not blames_itself and len(self.said) < 20_000


class Forker:
    def __init__(self, *modules):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # NumPy's threads would not survive a fork.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        self._server = subprocess.Popen(
            [sys.executable, __file__, *modules], text=True, env=environment, **pipes
        )

    def start(self, *arguments, **faults):
        """`faults`: `largest_file` in bytes, `kill_at` as the count of file operations, `unprivileged`."""
        order = {"arguments": list(map(str, arguments)), "folder": os.path.abspath(os.curdir), **faults}  # noqa: PTH100
        print(json.dumps(order), file=self._server.stdin, flush=True)

    def wait(self):
        return Ended(*json.loads(self._server.stdout.readline()))

    def __call__(self, *arguments, **faults):
        self.start(*arguments, **faults)
        return self.wait()

    def close(self):
        self._server.communicate()


def _kill_at(count):
    left = iter(range(count, -1, -1))

    def hook(event, arguments):
        writes = (
            event == "open" and isinstance(arguments[2], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if (writes or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")) and not next(left, 0):
            os.killpg(0, signal.SIGKILL)

    sys.addaudithook(hook)


def _drop_privileges():
    """Root writes anywhere, unless it gives up the capability to."""
    import ctypes

    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, sets) == 0


def _run(order, log):
    from gsurg.cli import main

    os.setsid()
    os.chdir(order["folder"])
    for stream in (1, 2):
        os.dup2(log, stream)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ.pop("ORT_DISABLE_TELEMETRY", None)  # the command has to see to that
    os.environ.update(order.get("environment", {}))
    if "largest_file" in order:
        resource.setrlimit(resource.RLIMIT_FSIZE, (order["largest_file"],) * 2)
    if "kill_at" in order:
        _kill_at(order["kill_at"])
    if order.get("unprivileged"):
        _drop_privileges()
    sys.argv = ["gsurg", *order["arguments"]]
    signal.alarm(SECONDS)
    main()


def _serve():
    """onnxruntime is left out, since it starts a thread."""
    for module in ("gsurg.cli", "gsurg.cli.terminal", "onnx.reference", *sys.argv[1:]):
        __import__(module)
    while line := sys.stdin.readline():
        reading, writing = os.pipe()
        if not (child := os.fork()):
            return _run(json.loads(line), writing)
        os.close(writing)
        with os.fdopen(reading, errors="replace") as log:
            said = log.read()
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), said]), flush=True)
    return None


if __name__ == "__main__":
    del sys.path[0]  # its neighbours would shadow libraries
    _serve()
