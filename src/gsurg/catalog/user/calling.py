"""Reads from the signature of a user's function how to call it."""

import inspect
from typing import Any

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.levels import Level
from gsurg.surgery.run.context import Context

MODULE_NAMES = ("gm", "graph_module")
_PROGRAM_NAMES = ("program", "ep", "exported", "exported_program")


def levels_of(target: Any) -> tuple[Level, ...]:
    """Tell the levels that a pass works on from its base classes, or from its first parameter's name and type."""
    if not inspect.isroutine(target):
        bases = (target if isinstance(target, type) else type(target)).__mro__
        packages = {base.__module__.partition(".")[0] for base in bases}
        return (
            ("edge",) if "executorch" in packages else ("aten", "edge") if "torch" in packages else ("onnx",)
        )
    first = next(iter(inspect.signature(target).parameters.values()), None)
    if first is None:
        return ("onnx",)
    if first.name == "edge" or first.name.startswith("edge_"):
        return ("edge",)
    written = annotation_of(first)
    is_torch = any(word in written for word in ("ExportedProgram", "GraphModule", "fx."))
    return (
        ("aten", "edge")
        if is_torch or (not written and first.name in _PROGRAM_NAMES + MODULE_NAMES)
        else ("onnx",)
    )


def annotation_of(parameter: inspect.Parameter) -> str:
    written = parameter.annotation
    if written is parameter.empty:
        return ""
    return f"{written.__module__}.{written.__name__}" if isinstance(written, type) else str(written)


def bound_options(function: Any, context: Context, options: dict[str, Any]) -> dict[str, Any]:
    """Return `options`, with the context if the function takes one. Raises InputError if they do not fit it."""
    signature = inspect.signature(function)
    if "context" in list(signature.parameters)[1:]:
        options = options | {"context": context}
    try:
        signature.bind(None, **options)
    except TypeError as error:
        name = getattr(function, "__name__", "the pass")
        raise InputError(
            f"{name}{signature} cannot be called: {error}. Options follow its name, as key=value."
        ) from None
    return options
