"""How a setting is declared: once, for the command line, recipes and Python.

A setting is a field of a `SettingsGroup` dataclass. The field's name is its recipe key and its Python keyword, and
the command line's option is built from its `Setting`. `gsurg --help` imports this, so it must stay light.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from gsurg.surgery.errors import InputError, suggest


@dataclass(frozen=True)
class Setting:
    """What a user may give for one setting."""

    flag: str
    kind: type
    """The type of one value as the user writes it: bool, int, float, str or Path."""
    help: str
    metavar: str | None = None
    repeats: bool = False
    """Whether it takes several values. One value then stands for a list of one."""
    minimum: int | None = None
    choices: Sequence[str] = ()
    default: Any = None
    parse: Callable[[Any], Any] | None = None
    """Turns all that the user gave into the field's value. Raises InputError."""

    def convert(self, given: Any) -> Any:
        """Return the field's value for what the user gave. Raises InputError."""
        if self.choices and given not in self.choices:
            raise InputError(f"there is no {self.flag[2:]} {given!r}. {suggest(str(given), self.choices)}")
        if self.repeats and isinstance(given, str):
            given = [given]
        if self.parse is not None:
            return self.parse(given)
        if self.repeats:
            is_several = isinstance(given, Sequence) and not isinstance(given, str | bytes)
            return tuple(given) if is_several else (given,)
        return Path(given) if self.kind is Path else given


def setting(flag: str, kind: type, help: str, **details: Any) -> Any:
    """Declare a field of a `SettingsGroup` class. `details` are the other fields of `Setting`."""
    declared = Setting(flag, kind, help, **details)

    def default() -> Any:
        if declared.repeats:
            return declared.convert(())
        return bool(declared.default) if kind is bool else declared.default

    return field(default_factory=default, metadata={"setting": declared})


@dataclass(frozen=True)
class SettingsGroup:
    """A group of settings. Each field is made by `setting`, or has another group as its default factory."""

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        """Return each setting by its name, with those of inner groups."""
        found: dict[str, Setting] = {}
        for each in fields(cls):
            group: Any = each.default_factory
            found |= {each.name: each.metadata["setting"]} if each.metadata else group.declared()
        return found

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Build the group from the user's values by name. Other names are ignored, and None means the default."""
        values = {}
        for each in fields(cls):
            group: Any = each.default_factory
            if not each.metadata:
                values[each.name] = group.of(given)
            elif given.get(each.name) is not None:
                values[each.name] = each.metadata["setting"].convert(given[each.name])
        return cls(**values)


def files_among(values: Iterable[Any]) -> list[Path]:
    """Pick the values of options that name a model or an array on disk."""
    return [
        Path(each)
        for each in values
        if isinstance(each, str | Path) and str(each).lower().endswith((".onnx", ".npy"))
    ]
