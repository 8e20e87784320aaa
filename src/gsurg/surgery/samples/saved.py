"""The samples that `gsurg export` leaves beside a model, each with the outputs of the torch module itself."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gsurg.host import meta as stored
from gsurg.surgery.samples.sample import Case, Role, Sample
from gsurg.surgery.storage import npz
from gsurg.surgery.storage.meta import companion


@dataclass(frozen=True)
class Saved:
    cases: Sequence[Case]
    made_up: bool


def path_for(model: Path) -> Path:
    return companion(model, ".samples.npz")


def write(saved: Saved, model: Path) -> None:
    """Write the samples beside `model`, with its fingerprint and with each type, which `.npz` loses for bfloat16."""
    arrays: dict[str, Any] = {}
    index = []
    for number, case in enumerate(saved.cases):
        sides = {"inputs": case.sample.feeds, "outputs": case.outputs}
        types = {
            side: {name: array.dtype.name for name, array in named.items()} for side, named in sides.items()
        }
        index.append({"label": case.sample.label, "role": case.sample.role, **types})
        for side, named in sides.items():
            arrays |= {f"{number}/{side}/{name}": array for name, array in named.items()}
    document = {"model": stored.fingerprint(model), "made_up": saved.made_up, "samples": index}
    npz.write(path_for(model), {"index": json.dumps(document), **arrays})


def read(model: Path) -> tuple[Saved | None, list[str]]:
    """Return the samples that were saved for `model`, if any, and a warning if their file is stale or damaged."""
    path = path_for(model)
    if not path.is_file():
        return None, []
    try:
        with np.load(path, allow_pickle=False) as file:
            document = json.loads(str(file["index"]))
            if not stored.belongs_to(document, model):
                return None, [f"{path.name} is stale: it was written for another model, so it is left out"]
            cases = []
            for number, entry in enumerate(document["samples"]):
                feeds, outputs = (
                    {name: file[f"{number}/{side}/{name}"].view(kind) for name, kind in entry[side].items()}
                    for side in ("inputs", "outputs")
                )
                role: Role = "typical" if document["made_up"] else "given"
                if entry.get("role") in ("typical", "edge", "extreme"):
                    role = entry["role"]
                cases.append(Case(Sample(entry["label"], feeds, role), outputs))
            return Saved(cases, bool(document["made_up"])), []
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        return None, [f"{path.name} is damaged, or is not from `gsurg export`, so it is left out"]
