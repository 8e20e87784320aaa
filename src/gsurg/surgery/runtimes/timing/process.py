"""Times a model in a child process, so that its load time and memory are measured apart from all else."""

import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from gsurg.surgery.errors import Crash, RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import Runtime
from gsurg.surgery.runtimes.timing.runtime import OperatorTime, TimedRuntime
from gsurg.surgery.worker import Worker

_T = TypeVar("_T")
Plan = dict[str, Any] | None
"""How to drive the model, if it streams."""


class TimedModel(Worker):
    """One model in its child process. Each method raises RunError."""

    def __init__(self) -> None:
        super().__init__(_Stopwatch)

    def load(
        self, path: Path, feeds: Arrays, threads: int | None, streaming: Plan, runtime: Runtime | None
    ) -> tuple[str, float]:
        """Load the model, and return the runtime's name and the seconds. `feeds` are in the order of its inputs."""
        return self._ask(_Stopwatch.load, path, feeds, threads, streaming, runtime)

    def run(self) -> tuple[float, float]:
        """Run the model once, and return the seconds to its first output and to its last."""
        return self._ask(_Stopwatch.run)

    def memory(self) -> int | None:
        """Return the bytes by which loading and running have raised the process's peak, if the system tells."""
        return self._ask(_Stopwatch.memory)

    def operators(self, runs: int, folder: Path) -> dict[str, OperatorTime]:
        """Measure the time by operator. This unloads the model, so it must be the last call."""
        return self._ask(_Stopwatch.operators, runs, folder)

    def _ask(self, method: Callable[..., _T], *arguments: Any) -> _T:
        try:
            return self.call(method, *arguments)
        except Crash as error:  # a runtime refuses a model with an exception of its own
            raise RunError(str(error)) from error


class _Stopwatch:
    """The child's side of `TimedModel`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def load(
        self, path: Path, feeds: Arrays, threads: int | None, streaming: Plan, runtime: Runtime | None
    ) -> tuple[str, float]:
        self._runtime = _runtime_for(path, runtime)(path, feeds, threads, streaming)
        self._is_here = runtime is None
        self._idle_bytes = _peak_bytes()
        started = time.perf_counter()
        self._run = self._runtime.load()
        return self._runtime.name, time.perf_counter() - started

    def run(self) -> tuple[float, float]:
        started = time.perf_counter()
        self._run()
        seconds = time.perf_counter() - started
        return self._runtime.first_output or seconds, seconds

    def memory(self) -> int | None:
        peak = _peak_bytes()
        return (
            None if peak is None or self._idle_bytes is None or not self._is_here else peak - self._idle_bytes
        )

    def operators(self, runs: int, folder: Path) -> dict[str, OperatorTime]:
        del self._run
        return self._runtime.operators(runs, folder)


def _runtime_for(path: Path, runtime: Runtime | None) -> Callable[..., TimedRuntime]:
    if runtime is not None:
        from gsurg.surgery.runtimes.timing.elsewhere import TimedElsewhere

        return partial(TimedElsewhere, runtime=runtime)
    if path.suffix.lower() == ".pte":
        from gsurg.surgery.runtimes.timing.executorch import TimedExecuTorch

        return TimedExecuTorch
    from gsurg.surgery.runtimes.timing.onnxruntime import TimedOnnxRuntime

    return TimedOnnxRuntime


def _peak_bytes() -> int | None:
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux getrusage would count the parent's peak too.
    status = Path("/proc/self/status")
    found = re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes()) if status.exists() else None
    return int(found[1]) * 1024 if found else None
