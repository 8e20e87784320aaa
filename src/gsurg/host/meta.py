"""Reads and checks `.meta.json` files."""

import hashlib
import json
from pathlib import Path
from typing import Any

from gsurg.host import schema
from gsurg.host.kinds import KINDS, STREAM
from gsurg.host.steps import Steps

FORMAT = "gsurg.meta"
VERSION = 1


class MetaError(ValueError):
    """A meta file is missing, damaged, stale or from a newer gsurg."""


def read(path: Path) -> dict[str, Any]:
    """Read and validate a meta file. Raises MetaError."""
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
    # Python's JSON reader accepts NaN and Infinity, and reads 1e999 as infinity.
    if place := next(schema.non_finite(document), None):
        raise MetaError(
            f"{path} is damaged: the number at {place[1:]!r} is not finite. Run gsurg again to rewrite it."
        )
    newer = MetaError(f"{path} was written by a newer gsurg. Upgrade gsurg to read it.")
    if document["version"] > VERSION:
        raise newer
    for key, kind in (("file", str), ("bytes", int), ("sha256", str)):
        if not isinstance(document["model"][key], kind):
            raise TypeError(f"model.{key}")
    if (place := schema.mismatch({"before": [dict], "after": [dict]}, document["host"])) is not None:
        raise TypeError(f"host{place}")
    assumptions = [{"source": str, "code": str, "what": str}]
    if (place := schema.mismatch(assumptions, document.get("assumptions", []))) is not None:
        raise TypeError(f"assumptions{place}")
    if document["host"].keys() - {"before", "after", "stream"}:
        raise newer
    if (
        "stream" in document["host"]
        and (place := schema.mismatch(STREAM, document["host"]["stream"])) is not None
    ):
        raise TypeError(f"host.stream{place}")
    for step in [*document["host"]["before"], *document["host"]["after"]]:
        if step["step"] not in KINDS:
            raise newer
        if (place := schema.mismatch(KINDS[step["step"]].fields, step)) is not None:
            raise TypeError(f"{step['step']}{place}")


def steps_of(document: dict[str, Any]) -> Steps:
    return Steps(document["host"]["before"], document["host"]["after"])


def fingerprint(model: Path) -> dict[str, Any]:
    """Identify a model by size and hash. That covers its data file too, which the model names by content."""
    with model.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"file": model.name, "bytes": model.stat().st_size, "sha256": digest}


def belongs_to(document: dict[str, Any], model: Path) -> bool:
    """Return whether the meta file was written for exactly this model."""
    same_size = document["model"]["bytes"] == model.stat().st_size
    return bool(same_size and document["model"]["sha256"] == fingerprint(model)["sha256"])
