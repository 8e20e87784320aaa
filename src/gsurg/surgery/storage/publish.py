"""Puts a model in place so that a kill at any moment leaves the old one or the new one, whole."""

import mmap
import os
import shutil
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.levels import OUTPUT_LEVELS
from gsurg.surgery.storage.meta import backup_path, describes, is_foreign, meta_path, named_by_content


def check_output(output: Path, inputs: Collection[Path]) -> None:
    """Refuse, before any work, an output that could not be written or would destroy something."""
    if output.is_dir():
        raise InputError(f"-o {output} is a folder. Name a file, such as {output / 'model.onnx'}.")
    if output.suffix.lower() not in OUTPUT_LEVELS:
        raise InputError(f"-o {output}: the suffix picks the format. Use {' or '.join(OUTPUT_LEVELS)}.")
    if any(output.resolve() == data.resolve() for data in inputs):
        raise InputError(f"-o {output} is a data file of the input. Choose another name.")
    if meta_path(output).is_dir() or is_foreign(meta_path(output)):
        raise InputError(f"{meta_path(output)} was not written by gsurg. Move it, or choose another -o.")


@contextmanager
def locked(output: Path) -> Iterator[None]:
    """Hold a lock on the output, so that two runs cannot mix their models, meta files and reports."""
    path = output.with_name(f".{output.name}.lock")
    if sys.platform == "win32":  # which deletes no open file, so the last run to close it does
        try:
            with FileLock(path):
                yield
        finally:
            with suppress(OSError):
                path.unlink()
        return
    while True:
        # The holder deletes the file, so a lock counts only if its file stayed in place all through the wait.
        with path.open("a") as first, FileLock(path):
            if os.fstat(first.fileno()).st_nlink:
                try:
                    yield
                finally:
                    with suppress(OSError):
                        path.unlink()
                return


def publish(model: Path, data: Sequence[Path], output: Path, keep: Collection[Path]) -> None:
    """Move a staged model, its data and its meta file to `output`. Delete old data files, but for `keep`."""
    for staged in (*data, meta_path(model), model):
        with staged.open("r+b") as file:
            os.fsync(file.fileno())
    for file_path in data:
        file_path.replace(output.with_name(file_path.name))

    meta, backup = meta_path(output), backup_path(output)
    # If the run before this one was killed between its renames, the backup is what describes the model.
    if meta.exists() and not describes(backup, output):
        Path(shutil.copyfile(meta, backup_path(model))).replace(backup)
    meta_path(model).replace(meta)
    try:
        model.replace(output)
    except OSError:
        if backup.exists():
            backup.replace(meta)
        else:
            meta.unlink()
        raise
    backup.unlink(missing_ok=True)

    in_use = {path.resolve() for path in keep} | {output.with_name(path.name).resolve() for path in data}
    for old in named_by_content(output):
        if old.resolve() not in in_use and not _is_named_by_a_model(old):
            with suppress(OSError):
                old.unlink()


def _is_named_by_a_model(file: Path) -> bool:
    """Tell whether an ONNX file in the same folder needs this one, as a renamed copy of an earlier output does."""
    for model in filter(Path.is_file, file.parent.glob("*.onnx")):
        with (
            suppress(OSError, ValueError),  # an empty file cannot be mapped
            model.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if content.find(os.fsencode(file.name)) >= 0:
                return True
    return False
