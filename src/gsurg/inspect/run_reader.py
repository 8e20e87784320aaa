"""Reads a run folder. It may come from anywhere, so its paths and types are checked."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gsurg.inspect.scopes import with_inferred_scopes
from gsurg.inspect.snapshot import KeptSample, Record, Snapshot
from gsurg.surgery.errors import InputError, brief
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.run.context import Declined
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.storage.run_folder import FORMAT, VERSION
from gsurg.surgery.verify.metrics import Comparison

_T = TypeVar("_T")
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError),
    *(EOFError, zipfile.BadZipFile),
)


def read_run(folder: Path) -> list[Snapshot]:
    with _reading(folder):
        return _snapshots(folder)


def read_job(folder: Path) -> dict[str, Any] | None:
    """Return the run as a recipe's job with its `folder`, or None if it was not recorded."""
    with _reading(folder):
        job = _report(folder).get("job")
        if job is None:
            return None
        _strings([job["folder"], job.get("model", ""), job.get("output", "")])
        _strings(job.get("passes", []) + job.get("inputs", []))
        _as(int, job.get("sample_rate", 0))
        return _as(dict, job)


def read_sample(kept: KeptSample) -> Sample:
    with _reading(kept.file), np.load(kept.file, allow_pickle=False) as file:
        return Sample(kept.label, dict(file), "given" if kept.is_given else "typical")


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot read {error.filename or folder}: {error.strerror}. Copy the whole run folder, or run gsurg again."
        ) from error
    except _DAMAGE as error:
        raise InputError(
            f"{folder} is damaged ({brief(error, 80)}). Run gsurg again to rewrite it."
        ) from error


def _report(folder: Path) -> Any:
    if not (folder / "report.json").exists():
        raise InputError(
            f"{folder} is a folder with no report.json. Name a model, or a run folder such as voc.run."
        )
    document = json.loads(_inside(folder, "report.json").read_bytes())
    if document.get("format") != FORMAT:
        raise InputError(f"{folder} was not written by gsurg. Name a model, or a run folder such as voc.run.")
    if document["version"] > VERSION:
        raise InputError(f"{folder} was written by a newer gsurg. Upgrade gsurg to open it.")
    return document


def _snapshots(folder: Path) -> list[Snapshot]:
    document = _report(folder)
    snapshots: list[Snapshot] = []
    for stage in document["stages"]:
        detail = json.loads(_inside(folder, stage["detail"]).read_bytes())
        model = _inside(folder, stage["model"]) if stage.get("model") else None
        if detail["nodes"] is not None:
            rows = with_inferred_scopes([_row(node) for node in detail["nodes"]])
        else:  # the written file, or a pass that failed before it made anything
            rows, model = (snapshots[-1].rows, snapshots[-1].path) if snapshots else ([], None)
        counts = (None if stage[key] is None else int(stage[key]) for key in ("nodes", "bytes"))
        name, level = _as(str, stage["name"]), _as(str, stage["level"])
        record = _record(folder, stage, detail)
        snapshots.append(Snapshot(name, level, rows, next(counts), next(counts), model, record=record))
    if document["error"] and (last := snapshots[-1].record):
        last.notes += _as(str, document["error"]["message"]).splitlines()
    if not snapshots:
        raise ValueError("it has no stage")
    return snapshots


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()) or (path.exists() and not path.is_file()):
        raise ValueError(f"{name!r} is not a file inside the folder")
    return path


def _record(folder: Path, stage: Mapping[str, Any], detail: Mapping[str, Any]) -> Record:
    numerics, floor = detail["numerics"] or {}, (stage["numerics"] or {}).get("floor_snr")
    rules = {
        name: _strings(change["rules"])
        for change in detail["changes"]
        for name in _strings([*change["removed"], *change["added"]])
    }
    return Record(
        _as(str, stage["status"]),
        float(stage["seconds"]),
        _strings(stage["notes"]),
        [Declined(*_strings([each["subject"], each["reason"]])) for each in stage["declined"]],
        rules,
        [*map(_comparison, numerics.get("previous", ()))],
        [*map(_comparison, numerics.get("original", ()))],
        [*map(_comparison, numerics.get("regions", ()))],
        None if floor is None else float(floor),
        [
            KeptSample(_as(str, each["label"]), each["role"] == "given", _inside(folder, each["file"]))
            for each in stage.get("samples", ())
        ],
    )


def _comparison(stored: Mapping[str, Any]) -> Comparison:
    figures: dict[str, Any] = {
        key: float(stored[key]) for key in ("snr", "peak_snr", "max_error", "mean_error", "cosine")
    }
    value, sample = _strings([stored["value"], stored["sample"]])
    problem = None if stored["problem"] is None else _as(str, stored["problem"])
    return Comparison(value, sample, **figures, non_finite=int(stored["non_finite"]), problem=problem)


def _row(node: Mapping[str, Any]) -> Row:
    constants = _as(dict, node.get("constants", {}))
    return Row(
        _as(str, node["name"]),
        _as(str, node["op"]),
        _as(dict, node.get("attributes", {})),
        _strings(node["inputs"]),
        _strings(node["outputs"]),
        _strings(node.get("types", [])),
        dict(zip(constants, _strings([*constants.values()]), strict=True)),
        _as(str, node.get("scope", "")),
        _as(str, node.get("source", "")),
        [_row(inner) for inner in node.get("body", ())],
    )


def _strings(items: Any) -> list[str]:
    return [_as(str, item) for item in _as(list, items)]


def _as(kind: type[_T], value: Any) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected a {kind.__name__}, but found a {type(value).__name__}")
    return value
