"""A recipe of one job whose passes are still being chosen, as in the inspector.

Each version of the chain runs from the original model as `gsurg run` would run it, so the recipe that is saved
makes the very model that was shown. A cache of the draft's own spares the passes that did not change.
"""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import tomli_w

from gsurg import catalog
from gsurg.inspect.run_reader import read_job
from gsurg.inspect.snapshot import Snapshot
from gsurg.recipes import process
from gsurg.recipes.cache import Cache
from gsurg.recipes.reader import Reader
from gsurg.recipes.recipe import VERSION, JobSpec, python_file
from gsurg.recipes.text import TomlFile
from gsurg.surgery.errors import CheckError, InputError
from gsurg.surgery.run import route
from gsurg.surgery.run.protocol import Pass
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.storage.text_file import write_text
from gsurg.surgery.worker import Worker
from gsurg.targets import SUFFIXES

_CACHE_MB = 20_000
"""Room for several stages of a large model. The cache is deleted with the draft."""
_TAKEN_FROM_A_RUN = (
    "model",
    "target",
    "external_data",
    "provider",
    "run",
    "verify",
    *SampleSettings.declared(),
)
"""The keys of a run's job that a draft inherits. A run folder may come from anywhere, so where to write and
what to trust are not among them."""


class Draft:
    def __init__(self, folder: Path, keys: dict[str, Any], passes: Sequence[str], output: Path) -> None:
        """`keys` is the job without its passes, with paths relative to `folder`. Saves are named after `output`."""
        self.passes = tuple(passes)
        self._folder, self._keys, self._output = folder, keys, output
        self._scratch, self._runs = Scratch(), itertools.count()
        self._worker: Worker | None = None
        self._saved_stem: str | None = None
        """The name under which this draft was saved. Later saves replace those files."""

    @classmethod
    def of(cls, opened: Path, stages: Sequence[Snapshot], settings: RunSettings, target: str | None) -> Self:
        """Go on with a run folder's chain, or start one on a model. Raises InputError if that is not possible."""
        plain = {"folder": Path(), "model": opened.as_posix()}
        job: dict[str, Any] = _job_of_run(opened, stages) if opened.is_dir() else plain
        keys = {key: job[key] for key in _TAKEN_FROM_A_RUN if key in job} | settings.as_recipe()
        keys |= {"target": target} if target else {}
        keys |= {"trust_pt2": True} if settings.trust_pt2 else {}
        if settings.samples.inputs:
            keys["inputs"] = [_seen_from(job["folder"], each) for each in settings.samples.inputs]
        return cls(job["folder"], keys, job.get("passes", ()), Path(job.get("output") or job["model"]))

    @cached_property
    def known_passes(self) -> Sequence[Pass]:
        return catalog.everything()[0]

    def run(self, passes: Sequence[str], working: Callable[[str], None]) -> Path:
        """Run and check a chain aside, and return its run folder. Raises Error or Cancelled."""
        job, folder = self._job(passes), self._scratch.path / str(next(self._runs))
        job = replace(job, output=folder / job.output.name, settings=replace(job.settings, keep_stages=True))
        self._carry_out(job, working)
        job.output.unlink()  # the last stage is the same model
        return job.run_dir

    def write_model(self, passes: Sequence[str], working: Callable[[str], None]) -> tuple[Path, str]:
        """Return the model's path, and the last line of its run."""
        job = self._job(passes)
        self._saved_stem = job.output.stem
        return self._folder / job.output, self._carry_out(job, working)["summary"]

    def write_recipe(self, passes: Sequence[str]) -> Path:
        file = self._file(passes)
        Reader(file)  # what would not run is not written
        write_text(file.path, file.text)
        self._saved_stem = file.path.stem
        return file.path

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
        self._scratch.__exit__()

    def _free_stem(self) -> str:
        """Find a name that no file has now. Files may appear while the user edits, as from a second inspector."""
        base = f"{self._output.stem.partition('.edited')[0]}.edited"
        stems = (f"{base}-{number}" if number > 1 else base for number in itertools.count(1))
        taken = os.listdir(self._folder)
        return next(stem for stem in stems if not any(name.startswith(f"{stem}.") for name in taken))

    def _file(self, passes: Sequence[str]) -> TomlFile:
        calls = [catalog.resolve(each) for each in passes if not python_file(each)]
        suffix = SUFFIXES.get(self._keys.get("target", ""), self._output.suffix.lower())
        if suffix not in (".onnx", ".pte"):
            suffix = route.usual_suffix(Path(self._keys["model"]), calls)
        stem = self._saved_stem or self._free_stem()
        job = {"model": self._keys["model"], "passes": list(passes), **self._keys, "output": stem + suffix}
        values = {"version": VERSION, "jobs": {stem.partition(".")[0] or "model": job}}
        return TomlFile(self._folder / f"{stem}.toml", tomli_w.dumps(values), values, [])

    def _job(self, passes: Sequence[str]) -> JobSpec:
        return next(iter(Reader(self._file(passes)).recipe.jobs.values()))

    def _carry_out(self, job: JobSpec, working: Callable[[str], None]) -> dict[str, Any]:
        self._worker = self._worker or process.worker(is_quiet=True)
        cache = Cache(self._scratch.path / "cache", _CACHE_MB)
        outcome = self._worker.call(
            _run_in, self._folder.absolute(), job, cache, working=working, send_stage=lambda _: None
        ).outcome
        if outcome.status != "passed" or outcome.report is None:
            raise CheckError(str(outcome.error).partition("\nNo model was written")[0])
        return outcome.report


def _run_in(_: None, folder: Path, job: JobSpec, cache: Cache, **callbacks: Any) -> process.FinishedJob:
    os.chdir(folder)
    return process.run_in_child(None, job, cache, False, **callbacks)


def _job_of_run(run: Path, stages: Sequence[Snapshot]) -> dict[str, Any]:
    """Read a run's job. If its model or inputs are gone, use the copies in the run folder."""
    if (job := read_job(run)) is None:
        raise InputError(f"{run} does not record its command. Run gsurg again, or inspect the model itself.")
    folder, first = Path(os.path.relpath(run.resolve() / job["folder"])), stages[0]
    if "model" not in job or not (folder / job["model"]).is_file():
        if first.path is None:
            raise InputError(
                f"the model that {run} began with is not at hand. Run gsurg again with --keep-stages."
            )
        folder = folder if "model" not in job and folder.is_dir() else Path()
        job["model"] = _seen_from(folder, first.path)
    if not job.get("inputs") or not all((folder / each).exists() for each in job["inputs"]):
        given = [each.file for each in (first.record.samples if first.record else ()) if each.is_given]
        if given:  # they are cut and scaled already
            job = {key: each for key, each in job.items() if key not in ("window", "audio_scale", "channel")}
            job["inputs"] = [_seen_from(folder, each) for each in given]
    return job | {"folder": folder}


def _seen_from(folder: Path, path: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()
