"""Verified graph surgery and optimization for speech and audio models.

The names below, `gsurg.host` and `gsurg.testing` are the public API. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gsurg._api import Result, apply, export
    from gsurg._model import load
    from gsurg._queries import check, diff, info
    from gsurg.surgery.errors import CheckError, Error, InputError
    from gsurg.surgery.run.context import Context
    from gsurg.surgery.run.protocol import Option, Pass

__version__ = "0.1.0"
__all__ = [
    "CheckError",
    "Context",
    "Error",
    "InputError",
    "Option",
    "Pass",
    "Result",
    "apply",
    "check",
    "diff",
    "export",
    "info",
    "load",
]

# Loaded on first use, so that `gsurg.host` and `gsurg --help` import no graph library.
_HOMES = {
    "CheckError": "gsurg.surgery.errors",
    "Context": "gsurg.surgery.run.context",
    "Error": "gsurg.surgery.errors",
    "InputError": "gsurg.surgery.errors",
    "Option": "gsurg.surgery.run.protocol",
    "Pass": "gsurg.surgery.run.protocol",
    "Result": "gsurg._api",
    "apply": "gsurg._api",
    "check": "gsurg._queries",
    "diff": "gsurg._queries",
    "export": "gsurg._api",
    "info": "gsurg._queries",
    "load": "gsurg._model",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in ("host", "testing"):
        return import_module(f"gsurg.{name}")
    raise AttributeError(f"module 'gsurg' has no attribute {name!r}")
