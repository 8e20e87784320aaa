"""What a run is asked to do."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from gsurg.surgery.graph.dims import Range, spell_ranges
from gsurg.surgery.graph.levels import Level
from gsurg.surgery.graph.ports import Bounds
from gsurg.surgery.run.protocol import Call
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.run.spelling import spell
from gsurg.surgery.shell import command_line

if TYPE_CHECKING:
    from gsurg.host.steps import Steps
    from gsurg.surgery.errors import CheckError
    from gsurg.surgery.graph.values import Assumption
    from gsurg.surgery.programs.program import Program
    from gsurg.surgery.run.report import Report, Stage
    from gsurg.surgery.run.state import Checkpoints, RunState
    from gsurg.surgery.runtimes.session import Session
    from gsurg.surgery.samples.sample import Sample

Finished = tuple[Any, "Report", "Steps"]
"""The model, the report and all host steps."""


class Target(Protocol):
    """The runtime that the result is for."""

    name: str
    level: Level

    def assumed_dims(self, program: Program, given: Mapping[str, Range]) -> dict[str, Range]:
        """Choose a range for each dimension that needs one here, and has none in the model or in `given`."""

    def next_fix(self, program: Program, tried: Sequence[str]) -> tuple[str, str] | None:
        """Return a lossless pass that the program still needs and the reason, or None."""

    def last_fix(self, program: Program) -> tuple[str, str] | None:
        """Return a pass that must come after all others, since those may bring back what it removes."""

    def accept(self, state: RunState, written: Program, stage: Stage) -> None:
        """Note in `stage` how well the result fits the runtime. Raises CheckError if it would not run there."""


@dataclass(frozen=True)
class Capture:
    """What an export knows of the graph that it hands to the runner."""

    module: Session
    """The torch module, which the graph must match."""
    is_raw: bool
    """Whether the graph is written as it is, beside its samples."""
    rescue: Callable[[CheckError, RunState], Finished | None]
    """Gets each failure, and may do the job by another capture. It may also add the cause to the error."""
    ranges: Mapping[str, Bounds]
    """The sizes that the graph is meant for, which ONNX cannot store."""
    assumptions: Sequence[Assumption]
    samples: Sequence[Sample]
    """Those that earlier captures of the module were tried on, which may hold the other side of a guard."""
    traced_up_to: Mapping[str, int]
    """For a dimension, the size beyond which the code takes another path. A sample must show that harmless."""


@dataclass(frozen=True)
class Job:
    model: Any
    """A path, or a model in memory."""
    calls: Sequence[Call]
    output: Path | None = None
    settings: RunSettings = field(default_factory=RunSettings)
    target: Target | None = None
    find: Callable[[str], Call] = field(kw_only=True)
    """Looks up a pass by its `--pass` spelling, as a target names its fixes."""
    conversions: Sequence[Call] = field(kw_only=True)
    """The passes that the runner may add to get from one level to another."""
    accept: Callable[[RunState, Program, Stage], None] | None = None
    """A last test of the result, before it replaces an earlier output. Raises CheckError."""
    checkpoints: Checkpoints | None = None
    goal: Level | None = None
    """The level of the result, where neither the output nor a target says it."""
    capture: Capture | None = None
    label: str | None = None
    notes: Sequence[str] = ()
    """For an export: what the user called the model, and how it was captured."""

    @property
    def path(self) -> Path | None:
        return Path(self.model) if isinstance(self.model, str | os.PathLike) else None

    @property
    def pins(self) -> dict[str, Any]:
        """The values that its passes give to inputs."""
        return {name: value for call in self.calls for name, value in call.pins.items()}

    @property
    def is_raw_export(self) -> bool:
        return self.capture is not None and self.capture.is_raw

    def input_paths(self) -> list[Path]:
        sources = self.model, *self.settings.samples.inputs
        return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]

    def with_dims(self, dims: Mapping[str, Range]) -> Job:
        samples = replace(self.settings.samples, dims=dims)
        return replace(self, settings=replace(self.settings, samples=samples))

    def as_recipe(self) -> dict[str, Any]:
        """Give the keys of a recipe's job that decide the result. What is in memory, or exported, has no key."""
        is_file = self.path is not None and self.capture is None and self.label is None
        keys = {
            "model": self.path.as_posix() if self.path and is_file else None,
            "passes": list(map(spell, self.calls)),
            "target": self.target and self.target.name,
            "output": self.output and self.output.as_posix(),
        }
        return {key: value for key, value in keys.items() if value} | self.settings.as_recipe()

    def command(self, model: Path | None, passes: Sequence[str], inputs: Path | None, output: Path) -> str:
        """Write the `gsurg apply` command that runs these passes again."""
        words = ["gsurg", "apply", str(model or "MODEL")]
        words += [word for each in passes for word in ("--pass", each)]
        if output.suffix == ".pte":
            words += [word for dim in spell_ranges(self.settings.samples.dims) for word in ("--dim", dim)]
        words += [
            word for name, value in self.settings.samples.set.items() for word in ("--set", f"{name}={value}")
        ]
        if inputs is not None:
            words += ["--inputs", str(inputs)]
        words += [word for provider in self.settings.provider for word in ("--provider", provider)]
        if self.target is not None and self.settings.run:
            words += ["--target", self.target.name, "--run"]
        if self.settings.trust_pt2:
            words.append("--trust-pt2")
        return command_line([*words, "-o", str(output)])
