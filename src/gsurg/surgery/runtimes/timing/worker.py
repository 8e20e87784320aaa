"""The side that answers: it holds one model, and ends when its input does."""

import os
import pickle
import re
import sys
import time
from pathlib import Path

from gsurg.surgery.errors import RunError, brief
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.timing.runtime import Runtime, Spent


class _Worker:
    def load(self, path: Path, feeds: Arrays, threads: int | None) -> tuple[str, float]:
        self._runtime = _runtime_for(path)(path, feeds, threads)
        self._idle_bytes = _peak_bytes()
        started = time.perf_counter()
        self._run = self._runtime.load()
        return self._runtime.name, time.perf_counter() - started

    def run(self) -> float:
        started = time.perf_counter()
        self._run()
        return time.perf_counter() - started

    def memory(self) -> int | None:
        peak = _peak_bytes()
        return None if peak is None or self._idle_bytes is None else peak - self._idle_bytes

    def operators(self, runs: int, folder: Path) -> dict[str, Spent]:
        del self._run
        return self._runtime.operators(runs, folder)


def _runtime_for(path: Path) -> type[Runtime]:
    if path.suffix.lower() == ".pte":
        from gsurg.surgery.runtimes.timing.executorch import ExecuTorch

        return ExecuTorch
    from gsurg.surgery.runtimes.timing.onnxruntime import OnnxRuntime

    return OnnxRuntime


def _peak_bytes() -> int | None:
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux getrusage would count the parent's peak too.
    status = Path("/proc/self/status")
    found = re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes()) if status.exists() else None
    return int(found[1]) * 1024 if found else None


def _serve() -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print
    worker = _Worker()
    while requests.peek():
        method, *arguments = pickle.load(requests)
        try:
            answer = getattr(worker, method)(*arguments)
        except Exception as error:
            answer = RunError(brief(error))
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
