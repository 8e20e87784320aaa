"""What a runtime gives for a loaded model, and the ways to look inside that model."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from gsurg.surgery.graph.ports import Arrays

Session = Callable[[Mapping[str, Any]], Arrays]
"""Runs a model on feeds, of which it takes those that it needs. Raises RunError."""
NUDGE = "gsurg::nudge"
"""The feed that says by how many ulps a probe's nudged values shrink. A negative number makes them grow."""
CONTINUES = "gsurg::continues"
"""With this among its feeds, a call starts from the buffers that the last call left, and not from the stored ones."""
MOST_HALF_ULPS = 4
"""The largest nudge of a 16-bit float. It is already 1%, and a larger one would excuse real faults."""


@dataclass(frozen=True)
class Probe:
    """A variation of a model, for looking inside it. Only what the fetched values need is computed."""

    fetch: Sequence[str] | None = None
    """The values to return instead of the outputs."""
    override: Mapping[str, Any] = field(default_factory=dict)
    """Values that are read from the feeds, each with an example. Fetching one still gives what was computed."""
    nudge: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    """Values that get the rounding error that the NUDGE feed asks for, each with its type and a factor on that."""


@dataclass(frozen=True)
class ModelFile:
    """An ONNX file that is ready to run, with its noise fixed and its probe built in."""

    path: Path
    inputs: set[str]
    outputs: Mapping[str, str]
    """For each wanted value, the name of the file's output that holds it."""
    operators: Collection[str] = ()
    is_seeded: bool = False
    """Whether it has random operators that advance with each run, so that every run needs a fresh session."""
    gives_sizes: bool = False
    """Whether some output is the size or the shape of an inner value."""
    loop_seconds: float = math.inf
    may_fall_back: Callable[[], bool] = lambda: False
    """Whether another runtime may stand in for one that cannot run it."""
    ran_in: Callable[[str], None] = lambda name: None
    """Is told the runtime's name after each run."""
    data_files: Sequence[Path] = ()
    """The files beside it that hold its weights, for a runtime in another process."""


class Runtime(Protocol):
    """Something that runs ONNX files, in this process or another. Torch and `.pte` programs have one way to run."""

    @property
    def is_literal(self) -> bool:
        """Whether it computes operator by operator as the file says, and so can serve as a reference."""

    @property
    def is_in_process(self) -> bool:
        """Whether its crash would end this process."""

    @property
    def name(self) -> str: ...

    def prepare(self) -> None:
        """Get what it needs to run, or raise InputError that says what is missing."""

    def load(self, file: ModelFile) -> Session:
        """Raise RunError if the file does not load."""
