"""What timing needs from a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gsurg.surgery.graph.ports import Arrays


class Spent(NamedTuple):
    """On one operator, in one run."""

    calls: float
    seconds: float


class Runtime(ABC):
    name: str

    def __init__(self, path: Path, feeds: Arrays, threads: int | None) -> None:
        self._path, self._feeds, self._threads = path, feeds, threads

    @abstractmethod
    def load(self) -> Callable[[], object]:
        """Returns what runs the model once."""

    @abstractmethod
    def operators(self, runs: int, folder: Path) -> dict[str, Spent]:
        """From this many runs, after one that warms up. It may write into `folder`."""
