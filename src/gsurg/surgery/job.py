"""What a run is asked to do."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gsurg.surgery.protocol import Call
from gsurg.surgery.spelling import spell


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
    find: Callable[[str], Call] | None = None
    """Looks up the passes that the runner puts in by itself, on the way from one level to another."""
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

    def command(self, calls: Sequence[Call], inputs: Path | None, output: Path) -> str:
        """The command that repeats these passes."""
        words = ["gsurg", "apply", str(self.path or "MODEL")]
        for call in calls:
            words += ["--pass", spell(call)]
        if output.suffix == ".pte" and not isinstance(self.dims, Mapping):
            words += [word for dim in self.dims for word in ("--dim", dim)]
        if inputs is not None:
            words += ["--inputs", str(inputs)]
        return shlex.join([*words, "-o", str(output)])
