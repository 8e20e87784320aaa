"""What timing needs from a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gsurg.surgery.graph.ports import Arrays


class OperatorTime(NamedTuple):
    """How often one operator is called in a run, and how long those calls take in all."""

    calls: float
    seconds: float


class TimedRuntime(ABC):
    name: str
    first_output: float | None = None
    """For a streaming model, the seconds after which its last run gave the first piece."""

    def __init__(self, path: Path, feeds: Arrays, threads: int | None) -> None:
        self._path, self._feeds, self._threads = path, feeds, threads

    @abstractmethod
    def load(self) -> Callable[[], object]:
        """Load the model, and return a function that runs it once."""

    @abstractmethod
    def operators(self, runs: int, folder: Path) -> dict[str, OperatorTime]:
        """Measure each operator over this many runs, after one that warms up. May write into `folder`."""
