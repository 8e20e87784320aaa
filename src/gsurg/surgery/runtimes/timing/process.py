"""The side that asks. A process to itself is what makes a model's load time and memory its own."""

import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.timing import worker
from gsurg.surgery.runtimes.timing.runtime import Spent


class TimedModel:
    """Each method raises RunError."""

    def __init__(self) -> None:
        command, pipe = [sys.executable, "-P", "-m", worker.__name__], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(OSError), self._process:  # a request may be left in the pipe
            pass

    def load(self, path: Path, feeds: Arrays, threads: int | None) -> tuple[str, float]:
        """The runtime's name, and the seconds that it took. `feeds` are in the order of the model's inputs."""
        runtime, seconds = self._ask("load", path, feeds, threads)
        return runtime, seconds

    def run(self) -> float:
        """Seconds."""
        return float(self._ask("run"))

    def memory(self) -> int | None:
        """The bytes by which loading and running have raised the process's peak, if the system tells."""
        peak: int | None = self._ask("memory")
        return peak

    def operators(self, runs: int, folder: Path) -> dict[str, Spent]:
        """The last request, since it unloads the model."""
        return dict(self._ask("operators", runs, folder))

    def _ask(self, *request: Any) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise RunError(
                f"the runtime crashed or ran out of memory (exit {self._process.wait()})"
            ) from error
        if isinstance(answer, RunError):
            raise answer
        return answer
