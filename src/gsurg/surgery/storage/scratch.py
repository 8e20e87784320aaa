"""Temporary folders that the next run clears away if this one is killed."""

import atexit
import gc
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

_PREFIX = ".gsurg-tmp-"
_LOCK = "in-use.lock"
_OLD_SECONDS = 600  # a folder that is still unlocked after this long was left by a killed run


class Scratch:
    """A folder under `parent`, or in the system's temporary folder, made on first use."""

    def __init__(self, parent: Path | None = None) -> None:
        self._parent = parent
        self._held: tuple[Path, FileLock] | None = None

    @property
    def path(self) -> Path:
        if self._held is None:
            parent = self._parent or Path(tempfile.gettempdir())
            _sweep(parent)
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            lock = FileLock(folder / _LOCK, thread_local=False)
            lock.acquire()
            # Other runs remove a young folder only if it has this mark, so never before it is locked.
            (folder / "locked").touch()
            self._held = folder, lock
        return self._held[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._held is not None:
            folder, lock = self._held
            lock.release()
            shutil.rmtree(folder, ignore_errors=True)
            if folder.exists():  # Windows deletes no file that a session or a tensor still has open
                atexit.register(_remove_when_closed, folder)
            self._held = None


def cache_folder() -> Path:
    """Return where gsurg keeps what outlasts a run."""
    import platformdirs

    return platformdirs.user_cache_path("gsurg")


def _remove_when_closed(folder: Path) -> None:
    gc.collect()
    shutil.rmtree(folder, ignore_errors=True)


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(Timeout, OSError):
            if not folder.is_symlink() and ((folder / "locked").exists() or _is_old(folder)):
                with FileLock(folder / _LOCK, timeout=0):
                    (folder / "locked").unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)


def _is_old(folder: Path) -> bool:
    return time.time() - folder.stat().st_mtime > _OLD_SECONDS
