"""A recipe once it has been read and checked. Its paths are relative to its own folder."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from gsurg.exporters.request import Request
from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.dims import Range
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.storage import meta

VERSION = 1


@dataclass(frozen=True)
class Export:
    model: str
    request: Request
    inputs: Sequence[Path]
    dims: Mapping[str, Range]


@dataclass(frozen=True)
class JobSpec:
    name: str
    source: Path | Export
    output: Path
    passes: Sequence[str | dict[str, Any]] = ()
    settings: RunSettings = field(default_factory=RunSettings)
    target: str | None = None
    expect: dict[str, Any] = field(default_factory=dict)
    needs: Sequence[str] = ()
    """The jobs whose results it reads."""

    @property
    def run_dir(self) -> Path:
        return self.settings.run_dir or meta.companion(self.output, ".run")

    @property
    def saved_inputs(self) -> Path | None:
        return self.settings.save_inputs

    @property
    def inputs(self) -> Sequence[Path]:
        return self.settings.samples.inputs


@dataclass(frozen=True)
class Recipe:
    path: Path
    jobs: dict[str, JobSpec]
    """Each after those that it needs."""
    reports: dict[str, Path]
    notes: Sequence[str] = ()

    def select(self, patterns: Iterable[str]) -> list[JobSpec]:
        """The jobs that the patterns name, or all, with those that they need."""
        chosen: set[str] = set()
        for text in patterns:
            for pattern in [text] if text in self.jobs else map(str.strip, text.split(",")):
                if not (named := [n for n in self.jobs if n == pattern or fnmatchcase(n, pattern)]):
                    raise InputError(
                        f"--only {pattern}: {self.path} has no such job. {suggest(pattern, self.jobs)}"
                    )
                chosen.update(named)
        for job in reversed(self.jobs.values()):
            chosen.update(job.needs if job.name in chosen else ())
        return [job for job in self.jobs.values() if job.name in chosen or not chosen]
