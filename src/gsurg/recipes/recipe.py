"""A recipe once it has been read and checked. Its paths are relative to its own folder."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from gsurg import catalog
from gsurg.exporters.settings import ExportSettings
from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.dims import Range
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.storage import meta

VERSION = 1

_FLAG = re.compile(r"(?<![\w`-])(?:--([a-z][a-z0-9-]+)|-o)\b")
_KEYS_OF_FLAGS = {None: "output", "dim": "dims", "output-name": "output_names", "pass": "passes"}


@dataclass(frozen=True)
class Export:
    model: str
    settings: ExportSettings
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
    def products(self) -> list[Path]:
        """What it writes that another job may read."""
        return [path for path in (self.output, self.settings.save_inputs) if path]

    @property
    def inputs(self) -> Sequence[Path]:
        return self.settings.samples.inputs


@dataclass(frozen=True)
class Recipe:
    path: Path
    jobs: dict[str, JobSpec]
    """By name, sorted so that each follows the jobs whose output it reads."""
    reports: dict[str, Path]
    notes: Sequence[str] = ()

    def select(self, patterns: Iterable[str]) -> list[JobSpec]:
        """Return the jobs that the patterns name and the jobs that those need. No pattern selects all."""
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


def python_file(wanted: Any) -> Path | None:
    """Return the file in `file.py:NAME`, or in a pass's table with such a name. Return None for all else."""
    reference = wanted["name"] if isinstance(wanted, dict) else wanted
    match = re.fullmatch(r"(?s)(.+?\.py)(:.*)?", reference) if isinstance(reference, str) else None
    return Path(match[1]) if match and not catalog.is_builtin(reference) else None


def in_recipe_terms(message: str) -> str:
    """Replace the flags that a message names by a recipe's keys, except inside a command that it quotes."""

    def key(flag: re.Match[str]) -> str:
        if flag[1] == "debug" or "gsurg " in message[: flag.start()].rpartition("\n")[2].rpartition(". ")[2]:
            return flag[0]
        name = _KEYS_OF_FLAGS.get(flag[1]) or flag[1].replace("-", "_")
        return "`verify = false`" if name == "no_verify" else f"`{name}`"

    return _FLAG.sub(key, message)
