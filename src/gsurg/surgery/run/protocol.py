"""How a pass is declared. Help, option parsing and the docs' reference all come from the declaration."""

import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.levels import Level
from gsurg.surgery.settings import files_among

Promise = Literal["same", "budget", "interface"]
PROMISES: dict[Promise, str] = {
    "same": "the same values, up to rounding",
    "budget": "a loss within a budget",
    "interface": "a new interface, comparable through host steps or a reference",
}
DEFAULT_OPSET = 20
"""The opset of the ONNX models that gsurg makes from torch programs."""

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}


@dataclass(frozen=True)
class Option:
    """One option of a pass.

    `kind` is bool, int, float, str, list (of strings) or dict. The one dict option that a pass may have
    collects every `key=value` that is no other option, as `rename:old=new` needs.
    """

    name: str
    kind: type
    help: str
    default: Any = None
    choices: Sequence[Any] = ()

    def convert(self, value: Any) -> Any:
        """Check text from the command line or a value from Python, and return it typed. Raises ValueError."""
        converted = self._typed(value)
        if isinstance(converted, float) and math.isnan(converted):  # it would pass every limit
            raise ValueError(f"{value!r} is not a number.")
        if self.choices and converted not in self.choices:
            raise ValueError(f"{value!r} is not allowed. {suggest(str(value), map(str, self.choices))}")
        return converted

    def _typed(self, value: Any) -> Any:
        if self.kind is list:
            return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]
        if self.kind is float and type(value) is int:
            return float(value)
        if type(value) is self.kind:
            return value
        try:
            if isinstance(value, str):
                return _BOOLEANS[value.lower()] if self.kind is bool else self.kind(value)
        except (KeyError, ValueError):
            pass
        raise ValueError(f"{value!r} is not {_KIND_NAMES.get(self.kind, 'a table')}.")


@dataclass(frozen=True)
class Pass:
    """A pass and its contract.

    `levels` gives an implementation for each level that it supports: a function, or `"module:function"` to
    load it only when it runs. It is called as `function(model, context, **options)`, and changes the model
    in place or returns a new one.
    """

    name: str
    help: str
    levels: Mapping[Level, str | Callable[..., Any]]
    options: Sequence[Option] = ()
    promise: Promise = "same"
    new_inputs: bool = False
    """Whether the pass gives the model other inputs. The user's samples and sizes are then meant for those."""

    def __post_init__(self) -> None:
        if self.promise not in PROMISES:
            raise ValueError(f"unknown promise {self.promise!r}. {suggest(self.promise, PROMISES)}")


@dataclass(frozen=True, kw_only=True)
class Conversion(Pass):
    """A pass that takes a model to another level. The runner adds it to a chain that needs it."""

    result: Level
    for_complex: Pass
    """The pass that must run first if the model holds complex tensors."""


class Pinning(Pass):
    """A pass whose option `values` fixes inputs. The samples have those values from the start."""


@dataclass(frozen=True)
class Call:
    """A pass with checked options. `given` holds those that the user set."""

    declaration: Pass
    given: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, declaration: Pass, options: Mapping[str, Any]) -> "Call":
        """Check `options` against the declaration. Raises InputError."""
        known = {option.name: option for option in declaration.options}
        collector = next((option.name for option in declaration.options if option.kind is dict), None)
        given: dict[str, Any] = {}
        for key, value in options.items():
            if collector and key == collector and isinstance(value, Mapping):
                given.setdefault(collector, {}).update(value)
            elif collector and (key == collector or key not in known):
                given.setdefault(collector, {})[key] = value
            elif key not in known:
                raise InputError(f"{declaration.name} has no option {key!r}. {suggest(key, known)}")
            else:
                try:
                    given[key] = known[key].convert(value)
                except ValueError as error:
                    raise InputError(f"{declaration.name}, option {key}: {error}") from None
        return cls(declaration, given)

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def converts_to(self) -> Level | None:
        return self.declaration.result if isinstance(self.declaration, Conversion) else None

    @property
    def lowers(self) -> bool:
        """Whether it is a step on the way to ExecuTorch."""
        return self.converts_to in ("edge", "pte")

    @property
    def options(self) -> dict[str, Any]:
        return {option.name: option.default for option in self.declaration.options} | dict(self.given)

    @property
    def pins(self) -> dict[str, Any]:
        return dict(self.given.get("values", {})) if isinstance(self.declaration, Pinning) else {}

    @property
    def files(self) -> list[Path]:
        """The models and arrays that its options name."""
        return files_among([*self.given.values(), *self.pins.values()])

    def implementation(self, level: Level) -> Callable[..., Any]:
        levels = self.declaration.levels
        if level not in levels:
            raise InputError(f"{self.name} works on {' and '.join(levels)} models, and this one is {level}.")
        target = levels[level]
        function: Callable[..., Any] = pkgutil.resolve_name(target) if isinstance(target, str) else target
        return function
