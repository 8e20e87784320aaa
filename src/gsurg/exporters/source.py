"""Loads the model that a reference names, and picks a module inside it."""

import copy
import importlib
import importlib.util
import inspect
import operator
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gsurg.exporters import hub
from gsurg.surgery.errors import InputError, brief, suggest
from gsurg.surgery.graph.aten.nodes import source_line
from gsurg.surgery.user_code import load_file

# Unlike `to`, these leave complex buffers complex.
_CASTS = {"float32": nn.Module.float, "float16": nn.Module.half, "bfloat16": nn.Module.bfloat16}


def load(source: Any, module: str | None, dtype: str | None, trust_remote_code: bool) -> nn.Module:
    """Load a module from a reference such as `file.py:NAME` or `hf:REPO`, or from a function that returns one."""
    if isinstance(source, str) and source.startswith("hf:"):
        root, module = hub.load(source[3:], module, dtype, trust_remote_code)
    else:
        root = _built(resolve(source) if isinstance(source, str) else source, source)
    model = _pick(root, module or "")
    if dtype is not None and any(
        p.is_floating_point() and p.dtype != getattr(torch, dtype) for p in model.parameters()
    ):
        model = _CASTS[dtype](_copy(model) if root is source else model)
    return model


def resolve(reference: str) -> Any:
    """Import the object that `file.py:name` or `package.module:name` names."""
    place, _, name = reference.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{reference}: expected file.py:NAME, package.module:NAME or hf:REPO.")
    if place.endswith(".py") and not Path(place).is_file():
        raise InputError(f"{reference}: {place} does not exist. Check the path.")
    try:
        namespace = load_file(Path(place)) if place.endswith(".py") else _import_module(place)
    except (Exception, SystemExit) as error:
        raise InputError(f"{place} cannot be imported: {failure(error)}") from error
    try:
        return operator.attrgetter(name)(namespace)
    except AttributeError:
        own = [k for k, v in vars(namespace).items() if callable(v) and not k.startswith("_")]
        raise InputError(f"{place} defines no {name!r}. {suggest(name, own)}") from None


def failure(error: BaseException) -> str:
    """Describe an error in the user's code, with its file and line."""
    place, code = source_line("".join(traceback.format_tb(error.__traceback__)))
    return f"{type(error).__name__}: {brief(error)}." + (f"\n  {place}: {code}" if place else "")


def _copy(model: nn.Module) -> nn.Module:
    """Copy a module, with the computed tensors that `weight_norm` leaves on it and `deepcopy` refuses."""
    tensors = (x for each in model.modules() for x in vars(each).values() if isinstance(x, torch.Tensor))
    return copy.deepcopy(model, {id(x): x.detach() for x in tensors if not x.is_leaf})


def _import_module(name: str) -> Any:
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _built(found: Any, source: Any) -> Any:
    if isinstance(found, nn.Module) or not (inspect.isroutine(found) or isinstance(found, type | partial)):
        return found
    try:
        return found()
    except Exception as error:
        name = source if isinstance(source, str) else getattr(source, "__name__", "the function")
        raise InputError(f"{name} fails when called with no arguments: {failure(error)}") from error


def _pick(root: Any, path: str) -> nn.Module:
    """Follow a dotted path to a module. It may lead through lists, dicts and plain objects such as pipelines."""
    found, walked = root, ""
    for part in path.split(".") if path else ():
        try:
            found = _member(found, part)
        except (AttributeError, LookupError):
            paths = _module_paths(root)
            elsewhere = [each for each in paths if each.endswith(f".{path}")][:3]
            siblings = [walked + each for each in _module_paths(found) if "." not in each]
            near = suggest(path, paths)
            near = near if near.startswith("Did") else suggest(walked + part, siblings, limit=20)
            near = f"Did you mean {' or '.join(map(repr, elsewhere))}?" if elsewhere else near
            raise InputError(f"--module {path}: the model has no {walked + part!r}. {near}") from None
        walked += f"{part}."
    if not isinstance(found, nn.Module):
        inside = [walked + each for each in _module_paths(found) if "." not in each]
        next_step = f"Pick one with --module. {suggest('', inside)}" if inside else "Name one that is."
        raise InputError(
            f"{path or 'the model'} is a {type(found).__name__}, not a torch module. {next_step}"
        )
    return found


def _member(holder: Any, part: str) -> Any:
    if isinstance(holder, nn.Sequential | nn.ModuleList | list | tuple) and part.lstrip("-").isdigit():
        return holder[int(part)]
    return holder[part] if isinstance(holder, dict) else getattr(holder, part)


def _module_paths(root: Any) -> list[str]:
    if isinstance(root, nn.Module):
        return [name for name, _ in root.named_modules() if name]
    members = root if isinstance(root, dict) else getattr(root, "__dict__", {})
    members = dict(enumerate(root)) if isinstance(root, list | tuple) else members
    modules = {str(key): value for key, value in members.items() if isinstance(value, nn.Module)}
    return [name for key, module in modules.items() for name, _ in module.named_modules(prefix=key)]
