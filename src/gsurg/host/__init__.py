"""Carries out, in NumPy, the steps that passes moved out of a graph.

    steps = host.load("voc.out.meta.json")
    outputs = steps.after(run(steps.before(inputs)))

`kinds` declares the steps, and `js/` holds their JavaScript twins. Imports NumPy, and nothing else of gsurg.
"""

import os
from pathlib import Path

from gsurg.host import meta as _meta
from gsurg.host.meta import MetaError
from gsurg.host.steps import Steps

__all__ = ["MetaError", "Steps", "load"]


def load(path: str | os.PathLike[str], *, check_model: bool = True) -> Steps:
    """Read the host steps of a `.meta.json` file.

    Raises MetaError if the file is damaged, or if the model beside it is not the one that it was written
    for. `check_model=False` skips that comparison, which reads the whole model file.
    """
    path = Path(path)
    document = _meta.read(path)
    model = path.parent / Path(document["model"]["file"]).name
    if check_model and model.is_file() and not _meta.belongs_to(document, model):
        raise MetaError(
            f"{path} is stale: {model.name} has changed since it was written. Run gsurg again, "
            "or pass check_model=False if the model's inputs and outputs still mean the same."
        )
    return _meta.steps_of(document)
