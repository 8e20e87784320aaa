"""Checks the JSON of a `.pt2` file against torch's schema, so that a fault is named by its field.

torch itself takes a value of the wrong type, and fails later or not at all.
"""

import dataclasses
import enum
import math
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from gsurg.surgery.private_api.torch import serializer


class Damaged(Exception):
    """The file is not as torch writes one. The message says where, as a clause."""


_NOT_FINITE = ("Infinity", "-Infinity", "NaN", math.inf, -math.inf)
_LARGEST_SIZE = 2**63 - 1
_NOUNS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def check_fields(kind: str, document: Any, member: str) -> None:
    """Raise Damaged unless `document` fits the dataclass called `kind`. Unknown fields pass, as they do in torch."""
    try:
        _check(getattr(serializer().schema, kind), document, "")
    except Damaged as error:
        raise Damaged(f"in {member}, {error}") from None


def _check(kind: Any, value: Any, place: str) -> None:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):  # always with None, which is also how an open range may end
        if value is not None and value not in _NOT_FINITE:
            _check(arguments[0], value, place)
    elif origin is list:
        _require(isinstance(value, list), "a list", value, place)
        for index, each in enumerate(value):
            _check(arguments[0], each, f"{place}[{index}]")
    elif origin is dict:
        _require(isinstance(value, dict), "an object", value, place)
        for key, each in value.items():
            _check(arguments[1], each, f"{place}[{key!r:.60}]")
    elif kind in _NOUNS:
        _require(_is_a(kind, value), _NOUNS[kind], value, place)
    elif isinstance(kind, enum.EnumType):
        _require(_is_a(int, value) and value in list(kind), f"a {kind.__name__} of this torch", value, place)
    elif dataclasses.is_dataclass(kind):
        _check_object(kind, value, place)


def _check_object(kind: Any, value: Any, place: str) -> None:
    _require(isinstance(value, dict), "an object", value, place)
    types, required = _fields_of(kind)
    if hasattr(kind, "create"):  # a union, whose only key says which of its fields it holds
        _require(
            len(value) == 1 and value.keys() <= types.keys(), f"one kind of {kind.__name__}", value, place
        )
    else:
        for name in required:
            if name not in value:
                raise Damaged(f"{_shown(place)} lacks {name!r}")
    for name, each in value.items():
        if name in types:
            _check(types[name], each, f"{place}.{name}")
    if kind.__name__ == "TensorMeta":
        _check_layout(value, place)


def _check_layout(meta: dict[str, Any], place: str) -> None:
    sizes, strides = meta["sizes"], meta["strides"]
    if len(sizes) != len(strides):
        raise Damaged(f"{_shown(place)} has {len(sizes)} sizes and {len(strides)} strides")
    for each in (*sizes, *strides, meta["storage_offset"]):
        if not 0 <= (number := each.get("as_int", 0)) <= _LARGEST_SIZE:
            raise Damaged(f"{_shown(place)} has {number!r:.40} as a size, stride or offset")


@cache
def _fields_of(kind: Any) -> tuple[dict[str, Any], list[str]]:
    """Return the type of each field of a dataclass, and the names of those without a default."""
    fields, types = dataclasses.fields(kind), get_type_hints(kind)
    required = [each.name for each in fields if each.default is each.default_factory is dataclasses.MISSING]
    return {each.name: types[each.name] for each in fields}, required


def _is_a(kind: type, value: Any) -> bool:
    if kind is float:
        return isinstance(value, int | float) or value in _NOT_FINITE
    return isinstance(value, kind)


def _require(holds: bool, wanted: str, value: Any, place: str) -> None:
    if not holds:
        raise Damaged(f"{_shown(place)} is {value!r:.60}, and not {wanted}")


def _shown(place: str) -> str:
    return place.lstrip(".")[-160:] or "the top level"
