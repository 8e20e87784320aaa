"""Opens a model file as its users run it: with the runtime's own settings, and its own noise."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gsurg.host.live import RunGraph
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.ports import Port
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.storage.scratch import Scratch


class Deployed(NamedTuple):
    run: RunGraph
    """An offline model has one part, which runs under any name."""
    inputs: Sequence[Port]
    streaming: dict[str, Any] | None


def deploy(path: Path, threads: int | None) -> Deployed:
    """Raise InputError if the file does not load."""
    with Scratch() as scratch:
        program = load_program(path, scratch)
        try:
            return Deployed(program.deployed_parts(threads), program.signature().inputs, program.streaming())
        except RunError as error:
            raise InputError(f"{path} does not load: {error}. `gsurg check` says what blocks it.") from error
        finally:
            program.close()
