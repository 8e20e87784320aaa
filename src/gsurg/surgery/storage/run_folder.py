"""Writes the run folder: the report, each stage's nodes, changes and numerics, and any kept models and samples."""

from __future__ import annotations

import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gsurg.host.meta import fingerprint
from gsurg.host.steps import Steps, describe
from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.lineage import Change, Row
from gsurg.surgery.storage import meta, npz
from gsurg.surgery.storage.scratch import Scratch

if TYPE_CHECKING:
    from gsurg.surgery.programs.program import Program
    from gsurg.surgery.run.report import Report, Stage
    from gsurg.surgery.samples.sample import Sample

FORMAT, VERSION = "gsurg.run", 1
_REPORT, _STAGES, _FAILURE = "report.json", "stages", "failure.npz"


class RunFolder:
    """Collects a run's files in a temporary folder, and replaces the last run's at the end. Others stay."""

    def __init__(self, path: Path, inputs: Iterable[Path]) -> None:
        self.path = path
        if path.exists() and not (path.is_dir() and _is_ours(path)):
            raise InputError(f"{path} holds files that gsurg did not write. Choose another --run-dir.")
        for file in inputs:
            place = file.resolve()
            if place.is_relative_to((path / _STAGES).resolve()) or place == self.failure.resolve():
                reason = f"{file} lies in the run folder, which this run replaces"
                raise InputError(f"{reason}. Choose another --run-dir.")
        self.scratch = Scratch(path)

    @property
    def failure(self) -> Path:
        return self.path / _FAILURE

    def keep_model(self, index: int, stage: Stage, program: Program, steps: Steps) -> Path:
        """Save a stage's model, with a meta file if it has host steps, and return its final path."""
        stage.model = f"{_STAGES}/{_stem(index, stage.name)}.{program.header()['format']}"
        program.save(staged := self._staged(stage.model), external_data=False)
        if any(describe(steps).values()) or program.streaming():
            meta.write(meta.meta_path(staged), fingerprint(staged), program, steps)
        return self.path / stage.model

    def keep_samples(self, index: int, stage: Stage, samples: Sequence[Sample]) -> None:
        """Save a stage's samples as its graph takes them. Stages share the files of those that stay the same."""
        stage.samples = []
        for number, sample in enumerate(filter(_fits_npz, samples), 1):
            new = self._staged(f"{_STAGES}/{_stem(index, stage.name)}.sample-{number}.npz")
            earlier = sorted(new.parent.glob("*.npz"))
            npz.write(new, sample.feeds)
            if same := next((each for each in earlier if filecmp.cmp(each, new, shallow=False)), None):
                new.unlink()
            file = f"{_STAGES}/{(same or new).name}"
            stage.samples.append({"label": sample.label, "role": sample.role, "file": file})

    def keep_failure(self, sample: Sample) -> bool:
        """Save the failing sample, and tell whether that was possible."""
        if is_possible := _fits_npz(sample):
            npz.write(self._staged(_FAILURE), sample.feeds, compressed=True)
        return is_possible

    def commit(self, report: Report, job: Mapping[str, Any] | None = None) -> None:
        """`job` is the run as a recipe would give it, with paths that start from the working folder."""
        document = report.to_json()
        if job is not None:
            with suppress(ValueError):  # on Windows, no path leads to another drive
                folder = Path(os.path.relpath(Path.cwd(), self.path.resolve()))
                document["job"] = {"folder": folder.as_posix(), **job}
        for index, (stage, summary) in enumerate(zip(report.stages, document["stages"], strict=True)):
            summary["detail"] = f"{_STAGES}/{_stem(index, stage.name)}.json"
            # A stage from the cache may name files that this run does not keep.
            summary["model"] = stage.model if stage.model and self._staged(stage.model).exists() else None
            summary["samples"] = [each for each in stage.samples if self._staged(each["file"]).exists()]
            self._staged(summary["detail"]).write_text(json.dumps(_detail(stage), separators=(",", ":")))
        self._staged(_REPORT).write_text(json.dumps(document, indent=2) + "\n")

        # The report goes first, since it is what marks the folder as a run folder.
        self._staged(_REPORT).replace(self.path / _REPORT)
        shutil.rmtree(self.path / _STAGES, ignore_errors=True)
        self.failure.unlink(missing_ok=True)
        for name in (_STAGES, _FAILURE):
            if self._staged(name).exists():
                self._staged(name).replace(self.path / name)

    def staging(self) -> Path:
        """Return the folder in which the files are collected."""
        self.path.mkdir(parents=True, exist_ok=True)
        return self.scratch.path

    def _staged(self, name: str) -> Path:
        path = self.staging() / name
        path.parent.mkdir(exist_ok=True)
        return path


def _is_ours(folder: Path) -> bool:
    """Tell whether the names that a run writes are unused, or were written by an earlier run."""
    if not any((folder / name).exists() for name in (_REPORT, _STAGES, _FAILURE)):
        return True
    try:
        return f'"{FORMAT}"'.encode() in (folder / _REPORT).read_bytes()[:100]
    except OSError:
        return False


def _fits_npz(sample: Sample) -> bool:
    """A `.npz` file holds no sequences or strings, and loses the type of bfloat16."""
    return all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in sample.feeds.values())


def _stem(index: int, name: str) -> str:
    return f"{index:02}-{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[-40:]}"


def _detail(stage: Stage) -> dict[str, Any]:
    verdict = stage.verdict
    kinds = ("previous", "original", "regions")
    return {
        "nodes": None if stage.rows is None else [_row(row) for row in stage.rows],
        "changes": [_change(change) for change in stage.changes],
        "numerics": verdict and {kind: [each.to_json() for each in getattr(verdict, kind)] for kind in kinds},
    }


def _row(row: Row) -> dict[str, Any]:
    extras = {
        "attributes": {name: _finite(value) for name, value in row.attributes.items()},
        "constants": row.constants,
        "types": row.types if any(row.types) else None,
        "scope": row.scope,
        "source": row.source,
        "body": [_row(inner) for inner in row.body],
    }
    node = {"name": row.name, "op": row.op, "inputs": row.inputs, "outputs": row.outputs}
    return node | {key: value for key, value in extras.items() if value}


def _finite(value: Any) -> Any:
    """Write infinity and NaN as text, since JSON has neither."""
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value


def _change(change: Change) -> dict[str, Any]:
    """Describe a change, naming each node by its first output, since node names may be missing or repeated."""
    return {
        "removed": [next(filter(None, row.outputs), "") for row in change.removed],
        "added": [next(filter(None, row.outputs), "") for row in change.added],
        "inputs": change.inputs,
        "outputs": change.outputs,
        "rules": change.rules,
    }
