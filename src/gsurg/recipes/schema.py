"""The keys of a recipe and the type of each. The keys for settings come from their declarations."""

import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from gsurg.exporters.settings import ExportSettings
from gsurg.recipes.recipe import VERSION, python_file
from gsurg.recipes.text import TomlFile
from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.dims import Range, parse_ranges
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.settings import Setting

_WANTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "string_type": "text",
    "dict_type": "a table",
    "model_type": "a table",
}


def _path(text: str, info: ValidationInfo) -> Path:
    """Read a path with either slash on any system, and with either of Unicode's spellings of an accent."""
    if not text.strip() or "\0" in text:
        raise ValueError(f"{info.field_name} is no path. Name a file.")
    if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]|\\\\", text):
        raise ValueError(f"{text} is a path of a Windows machine. Give one relative to the recipe.")
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise ValueError(f"this locale cannot spell the path {text}. Set PYTHONUTF8=1.") from None
    text = os.path.expanduser(text.strip().replace("\\", "/"))  # noqa: PTH111
    spellings = [Path(each) for each in (text, *(unicodedata.normalize(f, text) for f in ("NFC", "NFD")))]
    return next((each for each in spellings if os.path.lexists(Path(info.context or "", each))), spellings[0])


def _reference(text: str, info: ValidationInfo) -> str:
    """Read the file in `file.py:NAME` as any other path. Other text stays as it is."""
    if python_file(text) is None:
        return text
    file, colon, rest = text.partition(".py:")
    return f"{_path(f'{file}.py', info)}:{rest}" if colon else str(_path(text, info))


def _pass(wanted: Any, info: ValidationInfo) -> Any:
    if isinstance(wanted, str):
        return _reference(wanted, info)
    if not isinstance(wanted, dict) or not isinstance(name := wanted.get("name"), str):
        raise ValueError('a pass is "NAME:key=value" or { name = "NAME", key = value }.')
    if ":" in name and not python_file(name):
        raise ValueError(f"give the options of {name!r} as keys of its table.")
    return wanted | {"name": _reference(name, info)}


def _dims(wanted: Any) -> dict[str, Range]:
    """Read `{ T = 100, B = "1..4", S = [1, 8] }`, or a list as for `--dim`."""
    try:
        return parse_ranges(wanted if isinstance(wanted, dict) else map(str, _listed(wanted)))
    except InputError as error:
        raise ValueError(f"this is no size or range: {str(error).removeprefix('--dim ')}") from None


def _parsed(key: str) -> Any:
    """Declare a setting that a recipe may give as Python does: as a table, a list or a number."""

    def parse(wanted: Any) -> Any:
        try:
            return RunSettings.declared()[key].convert(wanted)
        except (InputError, TypeError) as error:
            raise ValueError(f"{key} is wrong: {error}") from None

    return Annotated[Any, AfterValidator(parse)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


_OneOrMore = BeforeValidator(_listed)
_Path = Annotated[str, AfterValidator(_path)]
_Reference = Annotated[str, AfterValidator(_reference)]
_Texts = Annotated[list[str], _OneOrMore]
_Limit = Annotated[float, Field(ge=0)]
_CONFIG = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


def _table(name: str, settings: Mapping[str, Setting], **own: Any) -> type[BaseModel]:
    """Declare a table with the keys `own`, and one for each setting. A key that is left out gives None."""
    kinds = {}
    for key, setting in settings.items():
        kind: Any = _Path if setting.kind is Path else Annotated[setting.kind, Field(ge=setting.minimum)]
        kinds[key] = Annotated[list[kind], _OneOrMore] if setting.repeats else kind
    fields: dict[str, Any] = {key: (kind, None) for key, kind in (kinds | own).items()}
    return pydantic.create_model(name, __config__=_CONFIG, **fields)


_DIMS = Annotated[Any, AfterValidator(_dims)]
_EXPECT = _table(
    "expect",
    {},
    max_mb=_Limit,
    max_nodes=Annotated[int, Field(ge=0)],
    opset=int,
    target=str,
    min_snr=float,
    min_cosine=Annotated[float, Field(le=1)],
    max_error=_Limit,
    warn_error=_Limit,
    **dict.fromkeys(("max_mel_gap", "max_pause_noise"), Annotated[float, Field(gt=0, allow_inf_nan=False)]),
    **dict.fromkeys(("max_moved", "max_flipped"), Annotated[float, Field(ge=0, lt=1)]),
    **dict.fromkeys(("ops", "no_ops", "inputs", "outputs"), _Texts),
)
_EXPORT = _table(
    "export",
    {"input" if key == "specs" else key: each for key, each in ExportSettings.declared().items()},
    model=_Reference,
    call=_Reference,
    inputs=Annotated[list[_Path], _OneOrMore],
    dims=_DIMS,
)
_JOB = _table(
    "a job",
    RunSettings.declared(),
    model=_Path,
    export=_EXPORT,
    **{"from": str},
    passes=Annotated[list[Annotated[Any, AfterValidator(_pass)]], _OneOrMore],
    output=_Path,
    target=str,
    dims=_DIMS,
    expect=_EXPECT,
    **{key: _parsed(key) for key in ("set", "state", "window", "audio_scale")},
)
REPORTS = ("report", "junit", "markdown")
_RECIPE = _table(
    "a recipe",
    {},
    version=Annotated[int, Field(ge=1)],
    jobs=dict[str, _JOB],  # type: ignore[valid-type]
    **dict.fromkeys(REPORTS, _Path),
)


def validate(file: TomlFile) -> dict[str, Any]:
    """Return the recipe's values, with paths, lists and ranges in one form each. Raises InputError."""
    if isinstance(version := file.values.get("version"), int) and version > VERSION:
        raise file.error(f"this recipe has version {version}, for a newer gsurg. Upgrade gsurg.", "version")
    try:
        recipe = _RECIPE.model_validate(file.values, context=file.path.parent)
    except pydantic.ValidationError as invalid:
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise file.error(_explain(first), *first["loc"]) from None
    return recipe.model_dump(exclude_unset=True, warnings=False)


def _explain(error: Any) -> str:
    place, value = error["loc"], error["input"]
    key = next(part for part in reversed(place) if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        table = {1: _RECIPE, 3: _JOB}.get(len(place)) or (_EXPORT if place[2] == "export" else _EXPECT)
        return f"{table.__name__} has no key {key!r}. {suggest(key.lower(), table.model_fields, limit=20)}"
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] not in _WANTED:
        return f"{error['msg'].replace('Input', key)}, and is {value!r}."
    found = "a list" if isinstance(value, list) else "a table" if isinstance(value, dict) else repr(value)
    is_quoted = isinstance(value, str) and error["type"] in ("bool_type", "int_type", "float_type")
    return (
        f"{key} takes {_WANTED[error['type']]}, not {found}.{' Leave out the quotes.' if is_quoted else ''}"
    )
