"""Users' own passes: from a file, from a plug-in, or given to `gsurg.apply`.

This declares them. `adapters` and `torch_adapters` call them, and are imported only then. May import `surgery`.
"""

import dataclasses
import inspect
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from gsurg.catalog.user.calling import annotation_of, levels_of
from gsurg.surgery.errors import InputError, brief, suggest
from gsurg.surgery.graph.levels import Level
from gsurg.surgery.run.protocol import Option, Pass
from gsurg.surgery.user_code import load_file

_KINDS = {"bool": bool, "int": int, "float": float, "str": str, "list": list}
_KINDS |= dict.fromkeys(("tuple", "List", "Sequence"), list)
_MIN_SNR = Option("min_snr", float, "Accept a loss down to this many dB, instead of rounding alone.")


def from_file(reference: str) -> Pass:
    """Declare the pass `file.py:name`. The file is run, with its own folder on the import path."""
    file, _, name = reference.rpartition(".py:") if ".py:" in reference else (reference[:-3], "", "")
    path = Path(f"{file}.py")
    if not path.is_file():
        raise InputError(f"--pass {reference}: {path} does not exist. Check the path.")
    try:
        module = load_file(path)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} does not run: {type(error).__name__}: {brief(error)}. Fix it.") from error
    # Left there, it would count as code that every other pass of a recipe depends on.
    sys.modules.pop(module.__name__, None)
    if name not in (namespace := vars(module)):
        own = [
            key
            for key, value in namespace.items()
            if not key.startswith("_") and not inspect.ismodule(value)
            if not inspect.isroutine(value) or value.__module__ == module.__name__
        ]
        problem = f"{path} defines no {name!r}" if name else f"name the pass, as in {path}:NAME"
        raise InputError(f"--pass {reference}: {problem}. {suggest(name, own)}")
    return declare(namespace[name], reference)


def declare(target: Any, name: str | None = None) -> Pass:
    """Make a declaration from a Pass, a function, an onnx-ir, fx or ExecuTorch pass, or onnxscript rules."""
    if isinstance(target, Pass):
        levels = {level: _adapted(each, level) for level, each in target.levels.items()}
        return dataclasses.replace(target, name=name or target.name, levels=levels)
    name = name or str(getattr(target, "__name__", None) or getattr(target, "name", None) or "custom")
    is_rule = isinstance(target, list | tuple) or any(
        hasattr(target, key) for key in ("apply_to_model", "rule")
    )
    if not (callable(target) or is_rule):
        raise InputError(
            f"{name} is a {type(target).__name__}. A pass is a function, a gsurg.Pass or a rule."
        )

    is_function = inspect.isroutine(target)
    options = _options_of(target) if is_function else []
    supported = levels_of(target)
    implementation = _adapted(target, supported[0])
    takes_min_snr = any(option.name == _MIN_SNR.name for option in options)

    def run(model: Any, context: Any, **given: Any) -> Any:
        if not takes_min_snr and (min_snr := given.pop(_MIN_SNR.name)) is not None:
            context.budget(min_snr)
        return implementation(
            model, context, **{key: value for key, value in given.items() if value is not None}
        )

    summary = (inspect.getdoc(target) if is_function else None) or "A pass of your own."
    options = options if takes_min_snr else [*options, _MIN_SNR]
    return Pass(name, summary.splitlines()[0], dict.fromkeys(supported, run), options)


def _adapted(target: Any, level: Level) -> Any:
    """Wrap the user's code so that the runner can call it as any other pass."""

    def run(model: Any, context: Any, **options: Any) -> Any:
        adapters = import_module(f"{__name__}.{'adapters' if level == 'onnx' else 'torch_adapters'}")
        loaded = pkgutil.resolve_name(target) if isinstance(target, str) else target
        return adapters.call(loaded, model, context, options)

    return run


def _options_of(function: Any) -> list[Option]:
    """Make an option of each parameter after the model, typed by its annotation or else its default."""
    options = []
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        if parameter.name == "context" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        default = None if parameter.default is parameter.empty else parameter.default
        words = [*re.findall(r"\w+", annotation_of(parameter)), type(default).__name__]
        kind = next((_KINDS[word] for word in words if word in _KINDS), str)
        options.append(Option(parameter.name, kind, "", default))
    return options
