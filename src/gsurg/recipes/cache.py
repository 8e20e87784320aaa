"""A cache of files by key. Whatever happens to it, the worst outcome is that work is done again.

An entry is a folder, made aside and renamed into place whole. Its files are named by their digests and are
checked as they are copied out, so no run ever depends on an entry that another may evict.
"""

import hashlib
import json
import os
import platform
import shutil
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gsurg
from gsurg.surgery.storage.scratch import Scratch

UNTRACKED = "?"
"""Stands among the reads of some work for a file that could not be identified. Such work is not stored."""

_LAYOUT = "gsurg-cache-1"
_MANIFEST = "manifest"
# From this size on, a file takes long enough to hash that its digest is worth an entry of its own.
_REMEMBERED_BYTES = 1 << 24
# FAT stores times to two seconds, so a newer file could change again without its times showing it.
_SETTLED_NS = 2_000_000_000
_BLOCK_BYTES = 1 << 20
# An entry is stored only if this many times its size is free, since the job itself needs room too.
_ROOM_FACTOR = 3


@dataclass(frozen=True)
class CacheEntry:
    folder: Path
    files: dict[str, str]
    """The digest of each file, by its name."""
    reads: dict[str, str]
    """What the work read beyond its key, and the digest that each had."""
    facts: Any

    def copy_to(self, folder: Path, names: Iterable[str] | None = None) -> bool:
        """Copy files out of the entry. Return False if one is damaged or gone; an error in writing is raised."""
        for name in self.files if names is None else names:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                return False
            try:
                source = (self.folder / self.files[name]).open("rb")
            except OSError:
                return False
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with source:
                if _copy(source, folder / name) != self.files[name]:
                    return False
        return True


class Cache:
    def __init__(self, folder: Path | None, limit_mb: float) -> None:
        """Open the cache in `folder`. With None, nothing is ever found or stored."""
        self._root = folder and folder.absolute() / _LAYOUT
        self._limit = limit_mb * 1e6
        self._variables = dict(os.environ)  # as they are before a job's code changes them
        self.trouble: str | None = None
        """Why something could not be kept."""

    def key(self, *parts: Any) -> str:
        """Hash `parts` together with gsurg's own code and the versions of all installed libraries."""
        text = json.dumps([self._root and _environment(), *parts], default=str)
        return hashlib.sha256(text.encode()).hexdigest()

    def digest(self, name: str | Path) -> str:
        """Hash a file, a folder of samples, the environment variable `$NAME`, or with `$` all variables."""
        if self._root is None:
            return ""
        if isinstance(name, str) and name.startswith("$"):
            wanted = name[1:].upper()  # Windows ignores case
            return self.key(
                sorted(each for each in self._variables.items() if wanted in ("", each[0].upper()))
            )
        path = Path(name)
        try:
            if path.is_dir():
                return self.key([(each.name, self.digest(each)) for each in _samples_in(path)])
            return self._file_digest(path)
        except OSError:
            return "absent"

    def find(self, key: str) -> CacheEntry | None:
        """Return the entry for `key`, if all that its work read is still as it was."""
        entry = self._entry(key)
        return entry if entry and all(self.digest(name) == was for name, was in entry.reads.items()) else None

    def store(self, key: str, files: Mapping[str, Path], facts: Any, reads: Mapping[str, str] = {}) -> None:
        """Store files by name, with `facts` as JSON. A failure is no error, and is told in `trouble`."""
        if self._root is None:
            return
        if UNTRACKED in reads:
            self.trouble = (
                "the recipe's code computes the path of a safetensors file; spell it out in the call"
            )
            return
        try:
            size = sum(path.stat().st_size for path in files.values())
            self._root.mkdir(parents=True, exist_ok=True)
            if size > self._limit:
                self.trouble = f"{size / 1e6:,.1f} MB do not fit within its limit; raise --cache-mb"
            elif _ROOM_FACTOR * size > shutil.disk_usage(self._root).free:
                self.trouble = "its disk is nearly full"
            else:
                self._store(self._root, key, files, {"reads": dict(reads), "facts": facts})
        except OSError as error:
            self.trouble = f"cannot write to {self._root.parent}: {error.strerror}"
        self.trim(self._limit)

    def trim(self, limit: float | None = None) -> int:
        """Evict the entries that were used longest ago, down to `limit` bytes. Return the bytes freed."""
        if self._root is None:
            return 0
        entries = []
        for folder in self._root.glob("[0-9a-f]" * 64):
            with suppress(OSError):
                files = folder.iterdir() if folder.is_dir() else [folder]
                entries.append(
                    (folder.stat().st_mtime_ns, sum(file.stat().st_size for file in files), folder)
                )
        total, freed = sum(size for _, size, _ in entries), 0
        for _, size, folder in sorted(entries):
            if limit == 0 or total - freed > (self._limit if limit is None else limit):
                _remove(folder)
                freed += size
        return freed

    def clear(self) -> int:
        freed = self.trim(0)
        if self._root is not None and self._root.is_dir():
            with suppress(OSError), Scratch(self._root) as scratch:
                _ = scratch.path  # which sweeps away what killed runs have left
        return freed

    def _store(self, root: Path, key: str, files: Mapping[str, Path], manifest: dict[str, Any]) -> None:
        with Scratch(root) as scratch:
            (folder := scratch.path / "new").mkdir()
            digests = {}
            for name, path in files.items():
                with path.open("rb") as source:
                    digests[name] = _copy(source, folder / "unnamed")
                (folder / "unnamed").replace(folder / digests[name])
            body = json.dumps(manifest | {"files": digests}).encode()
            (folder / _MANIFEST).write_bytes(_seal(key, body) + body)
            _remove(root / key)
            with suppress(OSError):  # another run has just stored the same
                folder.rename(root / key)

    def _entry(self, key: str) -> CacheEntry | None:
        if self._root is None:
            return None
        try:
            seal, _, body = (self._root / key / _MANIFEST).read_bytes().partition(b"\n")
        except OSError:
            return None
        if seal + b"\n" != _seal(key, body):
            return None
        with suppress(OSError):
            os.utime(self._root / key)
        return CacheEntry(self._root / key, **json.loads(body))

    def _file_digest(self, path: Path) -> str:
        """Hash a file. A large one's digest is remembered for as long as its place, size and times stay."""
        stat = path.stat()
        if stat.st_size < _REMEMBERED_BYTES:
            return hashlib.sha256(path.read_bytes()).hexdigest()
        key = self.key(path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if entry := self._entry(key):
            return str(entry.facts)
        is_settled = time.time_ns() - max(stat.st_mtime_ns, stat.st_ctime_ns) > _SETTLED_NS
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if is_settled:
            self.store(key, {}, digest)
        return digest


def _samples_in(folder: Path) -> list[Path]:
    """List a folder's files, and the numbered folders that `save_inputs` writes."""
    return sorted(
        each
        for each in folder.iterdir()
        if each.is_file() or (each.name.isdecimal() and not each.is_symlink())
    )


def _seal(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode() + b"\n"


def _copy(source: Any, target: Path) -> str:
    digest = hashlib.sha256()
    with target.open("wb") as file:
        while block := source.read(_BLOCK_BYTES):
            digest.update(block)
            file.write(block)
    return digest.hexdigest()


def _remove(entry: Path) -> None:
    with suppress(OSError):
        (entry / _MANIFEST if entry.is_dir() else entry).unlink()
    shutil.rmtree(entry, ignore_errors=True)


@cache
def _environment() -> str:
    """Hash Python's version, gsurg's source, and the names of the `.dist-info` folders, which hold versions."""
    digest = hashlib.sha256(f"{sys.version_info[:2]} {sys.platform} {platform.machine()}".encode())
    folders = (Path(each) for each in sys.path if each.endswith(("site-packages", "dist-packages")))
    digest.update(repr(sorted({each.name for folder in folders for each in folder.glob("*-info")})).encode())
    for file in sorted(Path(gsurg.__file__).parent.rglob("*")):
        if file.suffix in (".py", ".toml"):
            digest.update(file.read_bytes())
    return digest.hexdigest()
