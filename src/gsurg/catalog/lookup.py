"""Finds a pass from what the user wrote: one of ours, an installed plug-in, or their own code."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gsurg.catalog import user
from gsurg.catalog.builtin import PASSES
from gsurg.surgery.errors import InputError, brief, suggest
from gsurg.surgery.run.protocol import Call, Conversion, Pass
from gsurg.surgery.run.spelling import parse_options

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_BUILTIN = {declaration.name: declaration for declaration in PASSES}
_IN_FILE = re.compile(r"(.+?\.py(?::\w+)?)(?::(.*))?", re.DOTALL)


def everything() -> tuple[list[Pass], list[str]]:
    """Return all passes, and a message for each plug-in that does not load."""
    passes, broken = list(PASSES), []
    for entry in _plugins().values():
        try:
            passes.append(_load_plugin(entry))
        except InputError as error:
            broken.append(str(error))
    return passes, broken


def find(name: str) -> Pass:
    """Look up a built-in pass, `file.py:NAME` or a plug-in, in that order. Raises InputError."""
    if name in _BUILTIN:
        return _BUILTIN[name]
    if _IN_FILE.fullmatch(name):
        return user.from_file(name)
    plugins = _plugins()
    if name not in plugins:
        raise InputError(f"there is no pass {name!r}. {suggest(name, [*_BUILTIN, *plugins], limit=30)}")
    return _load_plugin(plugins[name])


def resolve(wanted: Any) -> Call:
    """Make a call from `NAME[:key=value,...]`, a mapping with `name`, a Pass, a function or a rewrite rule."""
    if isinstance(wanted, str):
        name, _, text = wanted.partition(":")
        if name not in _BUILTIN and (in_file := _IN_FILE.fullmatch(wanted)):
            name, text = in_file[1], in_file[2] or ""
        declaration = find(name.strip())
        return Call.of(declaration, parse_options(declaration, text))
    if isinstance(wanted, Mapping):
        if "name" not in wanted:
            raise InputError(f"the pass {dict(wanted)} has no 'name'. Add one.")
        options = {key: value for key, value in wanted.items() if key != "name"}
        return Call.of(resolve(wanted["name"]).declaration, options)
    return Call(wanted if wanted in PASSES else user.declare(wanted))


def is_builtin(wanted: str | Mapping[str, Any]) -> bool:
    """Tell whether `NAME[:key=value,...]`, or a mapping with `name`, is one of gsurg's own passes."""
    text = wanted if isinstance(wanted, str) else wanted["name"]
    return text.partition(":")[0].strip() in _BUILTIN


def conversions(opset: int | None = None) -> list[Call]:
    """Return the passes that lead from one level to another, with the one to ONNX set to `opset`."""
    found = [each for each in PASSES if isinstance(each, Conversion)]
    return [Call(each, {"opset": opset} if opset and each.result == "onnx" else {}) for each in found]


def _plugins() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="gsurg.passes") if entry.name not in _BUILTIN}


def _load_plugin(entry: "EntryPoint") -> Pass:
    try:
        loaded = entry.load()
    except Exception as error:
        raise InputError(
            f"the plug-in pass {entry.name!r} does not load from {entry.value}: {brief(error)}. Reinstall it."
        ) from error
    return user.declare(loaded, entry.name)
