"""Opens a model file as its users run it: with the runtime's own settings, and its own noise."""

from collections.abc import Sequence
from pathlib import Path

from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.ports import Port
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.runtimes.session import Session
from gsurg.surgery.storage.scratch import Scratch


def deploy(path: Path, threads: int | None) -> tuple[Session, Sequence[Port]]:
    """Return a way to run the file, and its inputs. Raises InputError."""
    with Scratch() as scratch:
        program = load_program(path, scratch)
        try:
            return program.deployed(threads), program.signature().inputs
        except RunError as error:
            raise InputError(f"{path} does not load: {error}. `gsurg check` says what blocks it.") from error
        finally:
            program.close()
