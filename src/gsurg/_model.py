"""`gsurg.load`: a file that gsurg wrote, with its host steps, as a callable."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gsurg import host
from gsurg.host.live import Live, output_axes
from gsurg.host.stepper import join
from gsurg.host.steps import describe, run_step
from gsurg.surgery.errors import InputError, RunError, brief
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.deployed import Deployed, deploy
from gsurg.surgery.samples.sample import misfit
from gsurg.surgery.storage import meta


class Model:
    """Takes and gives dicts of arrays, by the original model's names."""

    def __init__(self, graph: Deployed, steps: host.Steps) -> None:
        self._graph, self._steps = graph, steps
        self._host = describe(steps) | {"stream": graph.streaming}

    def __call__(self, inputs: Mapping[str, Any]) -> Arrays:
        if self._graph.streaming:
            return join(list(self.generate(inputs)), output_axes(self._host)[-1])
        with _explained():
            feeds = self._steps.before(inputs)
        for port in self._graph.inputs:  # a plain number or list has no type of its own
            is_plain = (
                isinstance(feeds.get(port.name), int | float | list | np.generic) and "<" not in port.type
            )
            if is_plain:
                feeds[port.name] = np.asarray(
                    feeds[port.name], object if port.type == "string" else port.type
                )
        if problem := misfit(feeds, self._graph.inputs):
            raise InputError(problem)
        with _explained():
            return self._steps.after(self._graph.run("", feeds))

    def generate(self, inputs: Mapping[str, Any]) -> Iterator[Arrays]:
        """Take all of the input at once, and yield the output as it is computed. This needs the pass `stream`."""
        return _each_explained(self._live().generate(inputs))

    def start(self) -> "Clip":
        """Start a clip whose input comes in pieces of any size. This needs the pass `stream`."""
        return Clip(self._live())

    def _live(self) -> Live:
        if not self._graph.streaming:
            raise InputError(
                "this model takes a whole clip at once. Call it, or apply the pass stream first."
            )
        return Live(self._host, self._graph.run, run_step)


class Clip:
    """The results of each `push` and of `flush`, joined along time, are the original model's outputs."""

    def __init__(self, live: Live) -> None:
        self._live = live

    def push(self, inputs: Mapping[str, Any]) -> Arrays:
        """Take any number of further frames, and return the output that is now final, which may be empty.

        An input without a time axis must come with the first piece, and cannot change.
        """
        with _explained():
            return self._live.push(inputs)

    def flush(self) -> Arrays:
        """End the clip, and return the rest of the output."""
        with _explained():
            return self._live.flush()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"the input {error} is missing. Add it.") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"{brief(error)}.") from error
    except RunError as error:
        raise InputError(f"the model does not run on these inputs: {error}. Check their sizes.") from error


def _each_explained(pieces: Iterator[Arrays]) -> Iterator[Arrays]:
    with _explained():
        yield from pieces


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
    graph = deploy(path, threads)
    steps, stale = meta.inherited_steps(path)
    if stale:
        raise InputError(
            f"{meta.meta_path(path)} was written for another model. Run gsurg again, or delete it to do without it."
        )
    return Model(graph, steps)
