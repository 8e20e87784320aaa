"""What timing needs from a runtime."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gsurg.host.live import Live
from gsurg.host.steps import run_step
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import Session


class OperatorTime(NamedTuple):
    """How often one operator is called in a run, and how long those calls take in all."""

    calls: float
    seconds: float


class TimedRuntime(ABC):
    name: str
    first_output: float | None = None
    """For a streaming model, the seconds after which its last run gave the first piece."""

    def __init__(
        self, path: Path, feeds: Arrays, threads: int | None, plan: Mapping[str, Any] | None = None
    ) -> None:
        """`plan` says how to drive the model, if it streams."""
        self._path, self._feeds, self._threads, self._plan = path, feeds, threads, plan

    def _files(self) -> dict[str, Path]:
        first = self._plan and self._plan["first"]
        return {"step": self._path} | ({"first": self._path.with_name(first["file"])} if first else {})

    def _runner(self, graphs: Mapping[str, Session]) -> Callable[[], object]:
        """Return a function that runs the graphs of `_files` once, a streaming model as `generate` does."""
        host: dict[str, Any] = {"before": [], "after": [], "stream": self._plan}

        def in_pieces() -> object:
            started = time.perf_counter()
            pieces = Live(host, lambda part, feeds: graphs[part](feeds), run_step).generate(self._feeds)
            next(pieces)
            self.first_output = time.perf_counter() - started
            return list(pieces)

        return in_pieces if self._plan else partial(graphs["step"], self._feeds)

    @abstractmethod
    def load(self) -> Callable[[], object]:
        """Load the model, and return a function that runs it once."""

    @abstractmethod
    def operators(self, runs: int, folder: Path) -> dict[str, OperatorTime]:
        """Measure each operator over this many runs, after one that warms up. May write into `folder`."""
