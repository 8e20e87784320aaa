"""How the model is called: its `forward`, a chain of methods, or a function of the user's."""

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from gsurg.exporters import source
from gsurg.surgery.errors import InputError, suggest

Caller = Callable[..., Any]
"""A function of the model and then its inputs, in order."""

_REFERENCE = re.compile(r"(.+\.py|[\w.]+):[\w.]+")
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def caller(model: nn.Module, call: str | Caller | None, names: Sequence[str]) -> Caller:
    """Turn `--call` into a Caller for the inputs called `names`. None stands for `forward`."""
    if isinstance(call, str) and not _REFERENCE.fullmatch(call):
        return _chain(model, call.strip(), names)
    if call is None:
        return _bound(lambda model: model, _parameters(model), names)
    function = source.resolve(call) if isinstance(call, str) else call
    if not callable(function):
        raise InputError(
            f"--call {call} is a {type(function).__name__}. Name a function of the model and its inputs."
        )
    return _bound(
        lambda model: lambda *args, **kwargs: function(model, *args, **kwargs),
        _parameters(function)[1:],
        names,
    )


def first_parameter(model: nn.Module) -> str:
    """Return the name of `forward`'s first parameter, for an input that the user did not name."""
    return next((p.name for p in _parameters(model) if p.kind in _BY_POSITION), "x")


def _parameters(function: Any) -> list[inspect.Parameter]:
    return list(
        inspect.signature(
            function.forward if isinstance(function, nn.Module) else function
        ).parameters.values()
    )


def _bound(
    find: Callable[[nn.Module], Any], parameters: list[inspect.Parameter], names: Sequence[str]
) -> Caller:
    """Make a Caller that hands each input to its parameter of the function `find(model)`."""
    keys = _keywords(parameters, names)

    def run(model: nn.Module, *inputs: Any) -> Any:
        args = [x for key, x in zip(keys, inputs, strict=True) if key is None]
        kwargs = {key: x for key, x in zip(keys, inputs, strict=True) if key is not None}
        return find(model)(*args, **kwargs)

    return run


def _keywords(parameters: list[inspect.Parameter], names: Sequence[str]) -> list[str | None]:
    """Match each input to the parameter of its name, or else the first free one. None means by position."""
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    free = [p for p in parameters if p.kind in _BY_POSITION and not (p.name in named and p.name in names)]
    kinds = {p.kind for p in parameters}
    if not set(names) & set(named) and (len(names) <= len(free) or inspect.Parameter.VAR_POSITIONAL in kinds):
        return [None] * len(names)
    keys: list[str | None] = []
    for name in names:
        # Beside inputs that go by name, a misspelt one must not land in some optional parameter.
        if name not in named and free and free[0].default is free[0].empty:
            first = free.pop(0)
            keys.append(first.name if first.name in named else None)
        elif name in named or (inspect.Parameter.VAR_KEYWORD in kinds and "Did" not in suggest(name, named)):
            keys.append(name)
        else:
            raise InputError(f"the model takes no input {name!r}. {suggest(name, named)}")
    return keys


def _chain(model: nn.Module, text: str, names: Sequence[str]) -> Caller:
    """Compile a chain such as `encode(x).mode()`.

    A name in it is an input, an attribute of the model, `model` or `torch`. Any other stands for the next input.
    """
    try:
        tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(
            f"--call {text}: {error.args[0]}. Write a chain such as 'encode(x).latent_dist.mode()', or file.py:NAME."
        ) from None
    used = sorted((n for n in ast.walk(tree) if isinstance(n, ast.Name)), key=lambda n: n.col_offset)
    callees = {id(n.func) for n in ast.walk(tree) if isinstance(n, ast.Call)} | {id(tree.body)}
    spare = [index for index, name in enumerate(names) if name not in {each.id for each in used}]
    meanings = {"model": "model", "self": "model", "torch": "torch"} | {
        n: f"inputs[{i}]" for i, n in enumerate(names)
    }
    if isinstance(getattr(model, "model", None), nn.Module):
        meanings["model"] = "model.model"
    for node in used:
        if node.id not in meanings:
            if hasattr(model, node.id):
                meanings[node.id] = f"model.{node.id}"
            elif spare and id(node) not in callees:
                meanings[node.id] = f"inputs[{spare.pop(0)}]"
            else:
                known = [
                    *names,
                    *(name for name in dir(model) if name[0] != "_" and not hasattr(nn.Module, name)),
                ]
                raise InputError(
                    f"--call {text}: {node.id!r} is no input, and no part of the model. {suggest(node.id, known)}"
                )
    for node in used:
        node.id = meanings[node.id]
    function: Caller = eval(f"lambda model, *inputs: {ast.unparse(tree)}", {"torch": torch})
    if re.fullmatch(r"[\w.]+", text):  # a bare method, which takes the inputs as `forward` would
        try:
            method = function(model)
            return _bound(function, _parameters(method), names)
        except IndexError:
            raise InputError(
                f"--call {text}: that is an input. Call the model on it, as in 'encode({text})'."
            ) from None
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"--call {text}: {error}. Name a method of the model.") from None
    return function
