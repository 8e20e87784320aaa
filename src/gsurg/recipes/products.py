"""Caches all that a job wrote, so that an unchanged job needs no process and no graph library."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gsurg.recipes.cache import Cache, CacheEntry
from gsurg.recipes.outcome import Outcome
from gsurg.recipes.recipe import Export, JobSpec, python_file
from gsurg.surgery.samples import saved
from gsurg.surgery.storage import meta, publish
from gsurg.surgery.storage.run_folder import RunFolder
from gsurg.surgery.storage.scratch import Scratch

_REPORT, _STAGES = "report.json", "stages"
_SAVED_INPUTS = ("[0-9][0-9][0-9].npy", "[1-9][0-9][0-9][0-9]*.npy", "[0-9][0-9][0-9]*/*.npy")


def source_digests(source: Path | Export, cache: Cache) -> list[Any]:
    """Digest the files that a job's model comes from."""
    if isinstance(source, Export):
        files = [python_file(source.model), python_file(source.settings.call), *source.inputs]
    else:
        files = [source, meta.meta_path(source), saved.path_for(source)]
    return [cache.digest(file) for file in files if file]


class Products:
    """The files of one job. In the cache each is named `GROUP/PATH`, where a group is a folder that the job fills."""

    def __init__(self, job: JobSpec, cache: Cache) -> None:
        self._job, self._cache = job, cache
        self._folders = {
            "model": job.output.parent,
            "run": job.run_dir,
            "inputs": job.settings.save_inputs or Path(),
        }
        self._key = cache.key(
            asdict(job), source_digests(job.source, cache), [*map(cache.digest, job.settings.samples.files)]
        )

    def restore(self) -> Outcome | None:
        """Put back each output that is missing or has changed. Return None if the job has to run."""
        entry = self._cache.find(self._key)
        if entry is None:
            return None
        stale = {
            name.partition("/")[0]
            for name, was in entry.files.items()
            if self._cache.digest(self._at(name)) != was
        }
        if stale and not self._put_back(entry, stale):
            return None
        return replace(Outcome.from_json(entry.facts), cached=True)

    def store(self, outcome: Outcome, reads: dict[str, str]) -> None:
        with publish.locked(self._job.output):
            # Another run may have replaced this one's files since. No two reports have the same times.
            found = json.loads((self._job.run_dir / _REPORT).read_bytes())
            assert outcome.report is not None
            if _times(found) == _times(outcome.report):
                self._cache.store(self._key, self._files(), outcome.to_json(), reads)

    def _files(self) -> dict[str, Path]:
        job, inputs = self._job, self._job.settings.save_inputs
        model = [job.output, meta.meta_path(job.output), *meta.named_by_content(job.output)]
        if not job.passes:
            model.append(saved.path_for(job.output))
        groups = {
            "model": model,
            "run": [job.run_dir / _REPORT, *(job.run_dir / _STAGES).glob("*")],
            "inputs": [file for each in _SAVED_INPUTS if inputs for file in inputs.glob(each)],
        }
        return {
            f"{group}/{path.relative_to(self._folders[group]).as_posix()}": path
            for group, paths in groups.items()
            for path in paths
            if path.is_file()
        }

    def _at(self, name: str) -> Path:
        group, _, rest = name.partition("/")
        return self._folders[group] / rest

    def _put_back(self, entry: CacheEntry, groups: set[str]) -> bool:
        job = self._job
        names = [name for name in entry.files if name.partition("/")[0] in groups]
        RunFolder(job.run_dir, [])  # refuses a folder of someone else's
        job.output.parent.mkdir(parents=True, exist_ok=True)
        with Scratch(job.output.parent) as scratch:
            if not entry.copy_to(scratch.path, names):
                return False
            with publish.locked(job.output):
                if "model" in groups:
                    model = scratch.path / "model" / job.output.name
                    data = [
                        file for file in model.parent.iterdir() if file not in (model, meta.meta_path(model))
                    ]
                    publish.publish(model, data, job.output, keep=[])
                if "run" in groups:
                    shutil.rmtree(job.run_dir / _STAGES, ignore_errors=True)
                    (job.run_dir / "failure.npz").unlink(missing_ok=True)
                for name in (name for name in names if not name.startswith("model/")):
                    self._at(name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(scratch.path / name, self._at(name))
        return True


def _times(report: dict[str, Any]) -> list[float]:
    return [stage["seconds"] for stage in report["stages"]]
