"""Finds and writes the `.meta.json` file beside a model. `gsurg.host` reads it."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gsurg
from gsurg.host import meta as stored
from gsurg.host.steps import Steps, describe
from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.values import Assumption

if TYPE_CHECKING:
    from gsurg.surgery.programs.program import Program


def companion(model: Path, suffix: str) -> Path:
    """Name a file beside a model: `voc.meta.json` for `voc.onnx`, but `voc.pte.meta.json` for `voc.pte`."""
    return model.with_name((model.stem if model.suffix.lower() == ".onnx" else model.name) + suffix)


def meta_path(model: Path) -> Path:
    return companion(model, ".meta.json")


def first_graph_path(model: Path, digest: str = "") -> Path:
    """Name the file for the part of a streaming model that runs once: `voice.first.HASH.onnx` for `voice.onnx`."""
    return companion(model, f".first.{digest[:12]}.onnx".replace("..", "."))


def named_by_content(model: Path) -> list[Path]:
    """List the data files and first graphs that runs have left for a model of this name."""
    digest, first = "[0-9a-f]" * 12, glob.escape(first_graph_path(model).stem)
    patterns = (
        f"{glob.escape(model.name)}.{digest}.data",
        f"{first}.{digest}.onnx",
        f"{first}.onnx.{digest}.data",
    )
    return [file for pattern in patterns for file in model.parent.glob(pattern)]


def backup_path(model: Path) -> Path:
    """Return where the old meta file is kept while the new one is in place and the new model is not yet."""
    return model.with_name(f".{meta_path(model).name}.previous")


def inherited_steps(model: Path) -> tuple[Steps, list[str]]:
    """Return the host steps that earlier runs left for this model, and warnings about stale ones."""
    warnings = []
    for path in (meta_path(model), backup_path(model)):
        if not path.is_file() or is_foreign(path):
            continue
        try:
            document = stored.read(path)
        except stored.MetaError as error:
            raise InputError(f"{error} To go on without its host steps, delete it.") from error
        if not any(document["host"].values()):
            continue
        if stored.belongs_to(document, model):
            return stored.steps_of(document), []
        warnings = [f"{path.name} is stale: it was written for another model, so its host steps are left out"]
    return Steps(), warnings


def inherited_assumptions(model: Path) -> list[Assumption]:
    """Return what the model's export assumed. `inherited_steps` reports a meta file that is damaged or stale."""
    with suppress(stored.MetaError, OSError):
        document = stored.read(meta_path(model))
        if (listed := document.get("assumptions")) and stored.belongs_to(document, model):
            return [Assumption(each["source"], each["code"], each["what"]) for each in listed]
    return []


def describes(path: Path, model: Path) -> bool:
    try:
        return stored.belongs_to(stored.read(path), model)
    except (stored.MetaError, OSError):
        return False


def is_foreign(path: Path) -> bool:
    """Tell whether the file is valid JSON that gsurg did not write."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return not (isinstance(document, dict) and document.get("format") == stored.FORMAT)


def write(
    path: Path,
    fingerprint: dict[str, Any],
    program: Program,
    steps: Steps,
    assumptions: Sequence[Assumption] = (),
) -> None:
    host, signature = describe(steps), program.signature()
    document = {
        "format": stored.FORMAT,
        "version": stored.VERSION,
        "gsurg": gsurg.__version__,
        "model": fingerprint,
        "inputs": [port.to_json() for port in signature.inputs],
        "outputs": [port.to_json() for port in signature.outputs],
        **({"dims": program.ranges()} if program.ranges() else {}),
        **({"assumptions": [asdict(each) for each in assumptions]} if assumptions else {}),
        **next((_istft_summary(step) for step in host["after"] if step["step"] == "istft"), {}),
        "host": host | ({"stream": plan} if (plan := program.streaming()) else {}),
    }
    text = json.dumps(document, indent=2, allow_nan=False)
    # Puts each list of numbers on one line. No string can match, since JSON escapes its line breaks.
    text = re.sub(r"\[\n[-+.\de,\s]+\]", lambda numbers: f"[{' '.join(numbers[0][1:-1].split())}]", text)
    path.write_text(text + "\n", encoding="utf-8")


def _istft_summary(step: dict[str, Any]) -> dict[str, Any]:
    summary = {key: step.get(key) for key in ("n_fft", "hop_length", "padding", "frames_per_latent")}
    summary["spec_bins"] = step["layout"]["channels"]
    return {key: value for key, value in summary.items() if value is not None}
