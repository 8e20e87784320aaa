"""What a run is asked to do."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from gsurg.surgery.graph.levels import Level
from gsurg.surgery.run.protocol import Call

if TYPE_CHECKING:
    from gsurg.surgery.programs.program import Program
    from gsurg.surgery.run.progress import Checkpoints, Progress
    from gsurg.surgery.run.report import Stage


class Target(Protocol):
    """The runtime that the result is for."""

    name: str
    level: Level

    def assumed_dims(self, program: Program, given: Sequence[str]) -> list[str]:
        """Ranges for the dimensions that it needs bounded, and that neither the model nor `given` bounds."""

    def next_fix(self, program: Program, tried: Sequence[str]) -> tuple[str, str] | None:
        """A lossless pass that the program still needs, and why."""

    def accept(self, progress: Progress, written: Program, stage: Stage) -> None:
        """Says in `stage` how the result stands. Raises CheckError if it would not run."""


@dataclass(frozen=True)
class Job:
    model: Any
    """A path, or a model in memory."""
    calls: Sequence[Call]
    output: Path | None = None
    inputs: Any = None
    dims: Mapping[str, Any] | Iterable[str] = ()
    sample_rate: int | None = None
    channel: int | None = None
    verify: bool = True
    external_data: bool = False
    run_dir: Path | None = None
    keep_stages: bool = False
    save_inputs: Path | None = None
    trust_pt2: bool = False
    target: Target | None = None
    providers: Sequence[str] = ()
    """The result is checked on the first of these onnxruntime providers that is present."""
    find: Callable[[str], Call] = field(kw_only=True)
    """Looks up the passes that the runner puts in by itself."""
    accept: Callable[[Progress, Program, Stage], None] | None = None
    """A last test of the result, before it replaces the old one. Raises CheckError."""
    checkpoints: Checkpoints | None = None
    eager: Callable[[Mapping[str, Any]], dict[str, Any]] | None = None
    """For an export: the torch module that the model must match. The result is left raw, beside its samples."""
    label: str | None = None
    notes: Sequence[str] = ()
    """For an export: what the user called the model, and how it was captured."""

    @property
    def path(self) -> Path | None:
        return Path(self.model) if isinstance(self.model, str | os.PathLike) else None

    def input_paths(self) -> list[Path]:
        sources = self.inputs if isinstance(self.inputs, list | tuple) else [self.inputs]
        return [Path(source) for source in (self.model, *sources) if isinstance(source, str | os.PathLike)]

    def spelled_dims(self) -> list[str]:
        """As `--dim` takes them."""
        if not isinstance(self.dims, Mapping):
            return list(self.dims)
        sizes = {name: size if isinstance(size, list | tuple) else [size] for name, size in self.dims.items()}
        return [f"{name}={'..'.join(map(str, size))}" for name, size in sizes.items()]

    def command(self, model: Path | None, passes: Sequence[str], inputs: Path | None, output: Path) -> str:
        """The command that repeats these passes."""
        words = ["gsurg", "apply", str(model or "MODEL")]
        words += [word for each in passes for word in ("--pass", each)]
        if output.suffix == ".pte":
            words += [word for dim in self.spelled_dims() for word in ("--dim", dim)]
        if inputs is not None:
            words += ["--inputs", str(inputs)]
        words += [word for provider in self.providers for word in ("--provider", provider)]
        return shlex.join([*words, "-o", str(output)])
