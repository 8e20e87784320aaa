"""Writes the run folder: the report, and each stage's nodes, changes and numerics."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gsurg.host.steps import Steps, describe
from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.lineage import Change, Row
from gsurg.surgery.storage import meta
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
        self._models: dict[int, str] = {}

    @property
    def failure(self) -> Path:
        return self.path / _FAILURE

    def keep_model(self, index: int, name: str, program: Program, steps: Steps) -> Path:
        """Save a stage's model, with a meta file if it has host steps, and return its final path."""
        self._models[index] = f"{_STAGES}/{_stem(index, name)}.{program.header()['format']}"
        program.save(staged := self._staged(self._models[index]), external_data=False)
        if any(describe(steps).values()) or program.streaming():
            meta.write(meta.meta_path(staged), staged, program, steps)
        return self.path / self._models[index]

    def keep_sample(self, sample: Sample) -> bool:
        """Save the failing sample, and tell whether that was possible: a `.npz` holds no sequences or strings."""
        if not all(isinstance(a, np.ndarray) and a.dtype.kind in "biuf" for a in sample.feeds.values()):
            return False
        np.savez_compressed(self._staged(_FAILURE), **sample.feeds)
        return True

    def commit(self, report: Report) -> None:
        document = report.to_json()
        for index, (stage, summary) in enumerate(zip(report.stages, document["stages"], strict=True)):
            summary["detail"] = f"{_STAGES}/{_stem(index, stage.name)}.json"
            summary["model"] = self._models.get(index)
            self._staged(summary["detail"]).write_text(json.dumps(_detail(stage), separators=(",", ":")))
        self._staged(_REPORT).write_text(json.dumps(document, indent=2) + "\n")

        # The report goes first, since it is what marks the folder as a run folder.
        self._staged(_REPORT).replace(self.path / _REPORT)
        shutil.rmtree(self.path / _STAGES, ignore_errors=True)
        self.failure.unlink(missing_ok=True)
        for name in (_STAGES, _FAILURE):
            if self._staged(name).exists():
                self._staged(name).replace(self.path / name)

    def _staged(self, name: str) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        path = self.scratch.path / name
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
