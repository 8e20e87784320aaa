"""Reads a run folder. It may come from anywhere, so its paths and types are checked."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from gsurg.inspect.snapshot import Record, Snapshot
from gsurg.surgery.errors import InputError, brief
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.run.context import Declined
from gsurg.surgery.storage.run_folder import FORMAT, VERSION
from gsurg.surgery.verify.metrics import Comparison

_T = TypeVar("_T")


def read_run(folder: Path) -> list[Snapshot]:
    if not (folder / "report.json").exists():
        raise InputError(
            f"{folder} is a folder with no report.json. Name a model, or a run folder such as voc.run."
        )
    try:
        return _snapshots(folder)
    except OSError as error:
        raise InputError(
            f"cannot read {error.filename or folder}: {error.strerror}. Copy the whole run folder, or run gsurg again."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise InputError(
            f"{folder} is damaged ({brief(error, 80)}). Run gsurg again to rewrite it."
        ) from error


def _snapshots(folder: Path) -> list[Snapshot]:
    document = json.loads(_inside(folder, "report.json").read_bytes())
    if document.get("format") != FORMAT:
        raise InputError(f"{folder} was not written by gsurg. Name a model, or a run folder such as voc.run.")
    if document["version"] > VERSION:
        raise InputError(f"{folder} was written by a newer gsurg. Upgrade gsurg to open it.")
    snapshots: list[Snapshot] = []
    for stage in document["stages"]:
        detail = json.loads(_inside(folder, stage["detail"]).read_bytes())
        model = _inside(folder, stage["model"]) if stage.get("model") else None
        if detail["nodes"] is not None:
            rows = [_row(node) for node in detail["nodes"]]
        else:  # the written file, or a pass that failed before it made anything
            rows, model = (snapshots[-1].rows, snapshots[-1].path) if snapshots else ([], None)
        counts = (None if stage[key] is None else int(stage[key]) for key in ("nodes", "bytes"))
        name, level = _as(str, stage["name"]), _as(str, stage["level"])
        snapshots.append(
            Snapshot(name, level, rows, next(counts), next(counts), model, record=_record(stage, detail))
        )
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


def _record(stage: Mapping[str, Any], detail: Mapping[str, Any]) -> Record:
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
