"""Reads and checks `.meta.json` files."""

import hashlib
import json
from pathlib import Path
from typing import Any

from gsurg.host import schema
from gsurg.host.steps import Steps

FORMAT = "gsurg.meta"
VERSION = 1


class MetaError(ValueError):
    """A meta file is missing, damaged, stale or from a newer gsurg."""


def read(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise MetaError(f"cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise MetaError(f"{path} is damaged ({error}). Run gsurg again to rewrite it.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise MetaError(f"{path} is not a gsurg meta file. Use the .meta.json that gsurg wrote.")
    try:
        _validate(document, path)
    except (KeyError, TypeError, RecursionError) as error:
        raise MetaError(f"{path} is damaged (at {error}). Run gsurg again to rewrite it.") from error
    return document


def _validate(document: dict[str, Any], path: Path) -> None:
    newer = MetaError(f"{path} was written by a newer gsurg. Upgrade gsurg to read it.")
    if document["version"] > VERSION:
        raise newer
    for key, kind in (("file", str), ("bytes", int), ("sha256", str)):
        if not isinstance(document["model"][key], kind):
            raise TypeError(f"model.{key}")
    if (place := schema.fault({"before": [dict], "after": [dict]}, document["host"])) is not None:
        raise TypeError(f"host{place}")
    if document["host"].keys() != {"before", "after"}:
        raise newer
    for step in [*document["host"]["before"], *document["host"]["after"]]:
        if step["step"] not in schema.STEPS:
            raise newer
        if (place := schema.fault(schema.STEPS[step["step"]], step)) is not None:
            raise TypeError(f"{step['step']}{place}")


def steps_of(document: dict[str, Any]) -> Steps:
    return Steps(document["host"]["before"], document["host"]["after"])


def fingerprint(model: Path) -> dict[str, Any]:
    """What ties a meta file to its model. The model names its data file by content, so that is covered."""
    with model.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"file": model.name, "bytes": model.stat().st_size, "sha256": digest}


def belongs_to(document: dict[str, Any], model: Path) -> bool:
    recorded = document["model"]
    return bool(
        recorded["bytes"] == model.stat().st_size and recorded["sha256"] == fingerprint(model)["sha256"]
    )
