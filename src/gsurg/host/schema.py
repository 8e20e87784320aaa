"""Checks the JSON of a meta file, so that a damaged one is refused when it is read.

A schema is a type, a constant, a predicate, a tuple of alternatives, `[schema]` for a list, `{str: schema}` for a
table with any keys, or a dict of required fields.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from gsurg.host.formula import FUNCTIONS

NUMBER, FLAG = (int, float), (True, False)
_INTEGER_LIMIT = 1 << 31  # the JavaScript steps index with 32-bit integers


def is_integer(value: Any) -> bool:
    return type(value) is int and abs(value) < _INTEGER_LIMIT


def is_size(value: Any) -> bool:
    return is_integer(value) and value > 0


def is_pair(value: Any) -> bool:
    return mismatch([is_integer], value) is None and len(value) == 2


def is_dtype(value: Any) -> bool:
    return isinstance(value, str) and (value in np.sctypeDict or value == "bfloat16")


def is_formula(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) > 1 and str(value[0]) in FUNCTIONS and all(map(is_formula, value[1:]))
    return mismatch((str, *NUMBER, {"per_bin": [NUMBER]}), value) is None


def mismatch(schema: Any, value: Any) -> str | None:
    """Return the path to the first place where `value` breaks the schema, such as `.layout.bins`, or None."""
    if isinstance(schema, tuple):
        return None if any(mismatch(each, value) is None for each in schema) else ""
    if isinstance(schema, type):
        return None if isinstance(value, schema) else ""
    if not isinstance(schema, list | dict):
        return None if (schema(value) if callable(schema) else value == schema) else ""
    if not isinstance(value, type(schema)):
        return ""
    if isinstance(schema, list):
        places = [(index, schema[0]) for index in range(len(value))]
    else:
        places = [(key, schema[str]) for key in value] if str in schema else list(schema.items())
    for key, inner in places:
        below = "" if isinstance(value, dict) and key not in value else mismatch(inner, value[key])
        if below is not None:
            return f".{key}{below}"
    return None


def non_finite(value: Any, path: str = "") -> Iterator[str]:
    """Yield the path to each NaN and infinity, and to each whole number that would be infinite as a float."""
    if isinstance(value, list | dict):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from non_finite(each, f"{path}.{key}")
    elif isinstance(value, NUMBER) and not abs(value) <= sys.float_info.max:
        yield path
