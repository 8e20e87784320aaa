"""Sees what the user's own code reads, so that the cache can tell when its result is out of date."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gsurg

_LIBRARIES = (
    "<",
    sysconfig.get_path("stdlib"),
    str(Path(gsurg.__file__).parent),
    "/proc/",
    "/sys/",
    "/dev/",
    "/etc/",
)
_NOT_THE_USERS = ("site-packages", "dist-packages", "__pycache__", ".gsurg-tmp-")
_WRITES = os.O_WRONLY | os.O_RDWR


class Watch:
    """It hooks into the interpreter for good, and so belongs in a job's own process."""

    def __init__(self, ignored: Iterable[Path]) -> None:
        self._ignored = [path.absolute() for path in ignored]
        self._seen: set[str] | None = None
        self._is_hooked = False

    @contextmanager
    def reading(self, found: set[str]) -> Iterator[None]:
        """Adds the files that are read meanwhile, the user's modules, and `$NAME` for each variable asked for."""
        self._hook()
        self._seen = seen = set[str]()
        try:
            yield
        finally:
            self._seen = None
        modules = (module for name, module in list(sys.modules.items()) if not name.endswith("main__"))
        seen |= {
            file for each in modules if isinstance(file := getattr(each, "__dict__", {}).get("__file__"), str)
        }
        found |= {name for name in seen if name.startswith("$")}
        for path in (Path(name).absolute() for name in seen if not name.startswith("$") and _is_users(name)):
            if path.is_file() and not any(path.is_relative_to(each) for each in self._ignored):
                is_near = path.is_relative_to(Path.cwd())
                found.add(f"./{path.relative_to(Path.cwd()).as_posix()}" if is_near else str(path))

    def _saw(self, path: Any) -> None:
        if self._seen is not None and isinstance(path, str | bytes | os.PathLike):
            self._seen.add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & _WRITES:
            self._saw(arguments[0])

    def _hook(self) -> None:
        if self._is_hooked:
            return
        self._is_hooked = True
        sys.addaudithook(self._audit)
        self._hook_environment()
        if find_spec("safetensors"):
            self._hook_safetensors()

    def _hook_environment(self) -> None:
        watch = self

        class Environment(type(os.environ)):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                asker = sys._getframe(1)
                while asker.f_back and asker.f_globals.get("__name__") in ("os", "collections.abc"):
                    asker = asker.f_back
                if watch._seen is not None and _is_users(asker.f_code.co_filename):
                    watch._seen.add(f"${name}")
                return super().__getitem__(name)

        os.environ.__class__ = Environment

    def _hook_safetensors(self) -> None:
        """It opens files in native code, out of Python's sight."""
        import safetensors

        watch, native = self, safetensors.safe_open

        class SafeOpen:
            def __new__(cls, filename: Any, *args: Any, **kwargs: Any) -> Any:
                watch._saw(filename)
                return native(filename, *args, **kwargs)

        vars(safetensors)["safe_open"] = SafeOpen


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and not any(part in file for part in _NOT_THE_USERS)
