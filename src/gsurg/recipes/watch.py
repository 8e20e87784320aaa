"""Finds what the user's own code reads, so that the cache can tell when its result is out of date.

An audit hook sees each file that Python opens. It sees neither environment variables nor safetensors, which
opens files in native code, so those are looked for in the user's source. In doubt, more is counted.
"""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gsurg
from gsurg.recipes.cache import UNTRACKED

# Not /dev, since models are kept in /dev/shm. Devices are left out for being no regular files.
_SYSTEM_FOLDERS = (sysconfig.get_path("stdlib"), *gsurg.__path__, "/proc", "/sys", "/etc")
_NOT_THE_USERS = ("site-packages", "dist-packages", "__pycache__", ".gsurg-tmp-")
# Each of these two matches any use, and captures the name or path only where the code spells it out.
_ENVIRONMENT = re.compile(
    r"""\b(?:environb?|getenvb?|expandvars)\b(?:(?:\.get)?[\[(]\s*["'](\w+)["']\s*[\]),])?"""
)
_SAFETENSORS = re.compile(r"""\b(?:load_file|safe_open|load_model)\b(?:\(\s*["']([^"'\\\n]+)["']\s*[),])?""")
_PLAIN_IMPORT = re.compile(r"(?m)^\s*from safetensors\S* import (?!.*\bas\b)[\w, ]+$")


class Watch:
    """An audit hook cannot be removed, so this belongs in a job's own process."""

    def __init__(self, ignored: Iterable[Path]) -> None:
        folders = [*map(Path, _SYSTEM_FOLDERS), *ignored]
        self._ignored = tuple(f"{folder.absolute()}{os.sep}" for folder in folders)
        self._opened: set[str] | None = None
        self._is_hooked = False

    @contextmanager
    def reading(self, found: set[str]) -> Iterator[None]:
        """Add to `found` all that the code inside may depend on, each named as `Cache.digest` takes it."""
        if not self._is_hooked:
            sys.addaudithook(self._audit)
            self._is_hooked = True
        self._opened = opened = set[str]()
        try:
            yield
        finally:
            self._opened = None
        modules = (module for name, module in list(sys.modules.items()) if not name.endswith("main__"))
        opened |= {
            file for each in modules if isinstance(file := getattr(each, "__dict__", {}).get("__file__"), str)
        }
        files = {path for name in opened if self._is_users(path := Path(name).absolute())}
        for source in [file for file in files if file.suffix == ".py"]:
            text = source.read_text("utf-8", "replace")
            found |= {f"${name}" for name in _ENVIRONMENT.findall(text)}
            found |= _safetensors_in(text, source.parent)
        if "safetensors" in sys.modules:  # a library opens a config file in Python, and the weights beside it
            folders = {file.parent for file in files if file.suffix != ".py"}
            files |= {weights for folder in folders for weights in folder.glob("*.safetensors")}
        found |= set(map(_name, files))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self._opened is not None:
            path, _, flags = arguments
            if isinstance(path, str | bytes | os.PathLike) and not flags & (os.O_WRONLY | os.O_RDWR):
                self._opened.add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100

    def _is_users(self, path: Path) -> bool:
        if any(part in str(path) for part in _NOT_THE_USERS) or str(path).startswith(self._ignored):
            return False
        return os.path.isfile(path)  # noqa: PTH113


def _safetensors_in(source: str, folder: Path) -> set[str]:
    """List the safetensors files that a source file names, and UNTRACKED if it computes the path of one."""
    if "safetensors" not in source:
        return set()
    paths = re.findall(r"""["']([^"'\n]*\.safetensors)["']""", source)
    if re.search(r"\b(from|import) safetensors\b", source):
        paths += _SAFETENSORS.findall(_PLAIN_IMPORT.sub("", source))
    names: set[str] = set()
    for path in paths:
        places = (each.absolute() for each in (Path(path), folder / path))
        names |= {_name(each) for each in places if os.path.isfile(each)} or {UNTRACKED}  # noqa: PTH113
    return names


def _name(path: Path) -> str:
    """Name a file relative to the recipe where possible, so that the cache still fits when the folder moves."""
    return f"./{path.relative_to(Path.cwd()).as_posix()}" if path.is_relative_to(Path.cwd()) else str(path)
