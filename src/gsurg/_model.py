"""`gsurg.load`: a file that gsurg wrote, with its host steps, as a callable."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gsurg import host
from gsurg.surgery.errors import InputError, RunError, brief
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.programs.deployed import deploy
from gsurg.surgery.runtimes.session import Session
from gsurg.surgery.samples.sample import misfit
from gsurg.surgery.storage import meta


class Model:
    """Takes and gives dicts of arrays, by the original model's names."""

    def __init__(self, run: Session, ports: Sequence[Port], steps: host.Steps) -> None:
        self._run, self._ports, self._steps = run, ports, steps

    def __call__(self, inputs: Mapping[str, Any]) -> Arrays:
        try:
            feeds = self._steps.before(inputs)
        except KeyError as error:
            raise InputError(f"the input {error} is missing. Add it.") from error
        except (ValueError, TypeError) as error:
            raise InputError(f"{brief(error)}.") from error
        for port in self._ports:  # a plain number or list has no type of its own
            is_plain = (
                isinstance(feeds.get(port.name), int | float | list | np.generic) and "<" not in port.type
            )
            if is_plain:
                feeds[port.name] = np.asarray(
                    feeds[port.name], object if port.type == "string" else port.type
                )
        if problem := misfit(feeds, self._ports):
            raise InputError(problem)
        try:
            return self._steps.after(self._run(feeds))
        except RunError as error:
            raise InputError(
                f"the model does not run on these inputs: {error}. Check their sizes."
            ) from error


def load(path: str | os.PathLike[str], threads: int | None = None) -> Model:
    """Open a `.onnx`, `.pte` or `.pt2` file in its runtime, with the host steps of the meta file beside it.

    Args:
        threads: How many the runtime may use. For torch and ExecuTorch, that holds for the whole process.

    Raises:
        InputError: if the file does not load, or its meta file is damaged or was written for another model.
    """
    path = Path(path)
    if threads is not None and threads < 1:
        raise InputError(f"threads={threads}: give 1 or more, or None for the runtime's own choice.")
    run, ports = deploy(path, threads)
    steps, stale = meta.inherited_steps(path)
    if stale:
        raise InputError(
            f"{meta.meta_path(path)} was written for another model. Run gsurg again, or delete it to do without it."
        )
    return Model(run, ports, steps)
