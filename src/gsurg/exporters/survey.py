"""Lists a torch model's modules, and marks those whose code uses FFTs, complex numbers or randomness."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from typing import Any

from torch import nn

_MARKS = {
    "fft": re.compile(r"i?stft|i?[rh]?fft[2n]?|(inverse_)?spectrogram"),
    "complex": re.compile(r"complex(64|128)?|cfloat|polar|view_as_(complex|real)|angle|imag|conj"),
    "random": re.compile(
        r"rand(n|int|perm)?(_like|_tensor)?|normal_?|uniform_|bernoulli_?|multinomial|r?sample"
    ),
}
_NOT_AT_RUN_TIME = re.compile(r"__\w+__(?<!call__)|.*(init|reset|load|from_|save).*")


def survey(model: nn.Module) -> list[dict[str, Any]]:
    """Describe each module from its source, with no inputs. A mark says what its code can call, not what it will."""
    modules = []
    uses_of = cache(_uses)
    for path, module in model.named_modules():
        uses = dict(uses_of(module.__class__))
        own = (*module.parameters(recurse=False), *module.buffers(recurse=False))
        if any(tensor.is_complex() for tensor in own):
            uses.setdefault("complex", "a weight")
        weights = sum(parameter.numel() for parameter in module.parameters())
        modules.append({"path": path, "class": type(module).__name__, "parameters": weights, "uses": uses})
    return modules


def _uses(kind: type) -> dict[str, str]:
    """Return the marks of a module's class, each with the first place in its code that earns it."""
    methods = [
        inspect.unwrap(member)
        for base in kind.__mro__
        if issubclass(base, nn.Module) and not base.__module__.startswith("torch.")
        for name, member in vars(base).items()
        if inspect.isfunction(member) and not _NOT_AT_RUN_TIME.fullmatch(name)
    ]
    helpers = [
        helper
        for method in methods
        for name in method.__code__.co_names
        if inspect.isfunction(helper := method.__globals__.get(name))
        and not helper.__module__.startswith("torch.")
    ]
    found: dict[str, str] = {}
    for function in dict.fromkeys((*methods, *helpers)):
        for mark, place in _marks(function):
            found.setdefault(mark, place)
    return found


def _marks(function: Any) -> Iterator[tuple[str, str]]:
    try:
        lines, first = inspect.getsourcelines(function)
        tree = ast.parse(textwrap.dedent("".join(lines)))
    except (OSError, TypeError, SyntaxError):
        return
    file = re.split(r"[/\\]", function.__code__.co_filename)[-1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, complex):
            yield "complex", f"{file}:{first + node.lineno - 1}"
        elif isinstance(node, ast.Call):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            place = f"{file}:{first + node.lineno - 1}"
            yield from ((mark, place) for mark, pattern in _MARKS.items() if pattern.fullmatch(name))
