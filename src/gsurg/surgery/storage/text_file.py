"""Writes a report or a source file, whole or not at all."""

from pathlib import Path

from gsurg.surgery.errors import InputError
from gsurg.surgery.storage.scratch import Scratch


def write_text(path: Path, text: str, *, append: bool = False) -> None:
    """Write `text` as UTF-8, and make the folder if need be. Raises InputError."""
    try:
        if append or (path.exists() and not path.is_file()):  # a pipe cannot be replaced
            with path.open("ab") as file:
                file.write(text.encode())
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with Scratch(path.resolve().parent) as scratch:
            (scratch.path / "text").write_bytes(text.encode())
            (scratch.path / "text").replace(path.resolve())
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Check the folder's permissions and free space."
        ) from error
