"""The values that `--set` and `set-input` give to inputs."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.ports import Arrays, Port, sizes_in
from gsurg.surgery.samples.numpy_files import load

Pins = Mapping[str, Any]
"""Arrays by input name, each of the input's type and rank. An axis of size 1 fills a longer one."""


def read_pins(values: Mapping[str, Any], ports: Sequence[Port], flag: str) -> Arrays:
    """Convert what the user wrote after `flag`: numbers, lists, arrays or `.npy` files. Raises InputError."""
    by_name = {port.name: port for port in ports}
    pins = {}
    for name, value in values.items():
        if name not in by_name:
            raise InputError(f"{flag}{name}: the model has no input {name!r}. {suggest(name, by_name)}")
        try:
            pins[name] = _shaped(typed(value, by_name[name].type), by_name[name])
        except (ValueError, TypeError, OverflowError):
            given = f"the shape {list(np.shape(value))}" if isinstance(value, np.ndarray) else value
            raise InputError(
                f"{flag}{name}: {given} does not fit {by_name[name]}. "
                "Give a number, true or false, a list such as [1,2], or a .npy file of that type and shape."
            ) from None
    return pins


def pinned(feeds: Arrays, pins: Pins, ports: Sequence[Port]) -> Arrays:
    """Give each of these ports that has a pin its value, at the sizes that the feeds have."""
    sizes, result = sizes_in({name: feeds[name] for name in feeds if name not in pins}, ports), dict(feeds)
    for port in (port for port in ports if port.name in pins):
        value, old = pins[port.name], np.shape(feeds.get(port.name, ()))
        wanted = old if len(old) == value.ndim else [sizes.get(str(dim), 1) for dim in port.shape or ()]
        shape = [size if own == 1 else own for own, size in zip(value.shape, wanted, strict=False)]
        result[port.name] = np.broadcast_to(value, shape or value.shape).copy()
    return result


def agrees(feeds: Arrays, pins: Pins) -> bool:
    """Tell whether the feeds have the pinned values, where they have any."""
    try:
        return all((feeds[name] == value).all() for name, value in pins.items() if name in feeds)
    except ValueError:
        return False


def typed(value: Any, kind: str) -> Any:
    """Make an array of this type. Raise ValueError or TypeError if that changes a number by more than rounding."""
    if isinstance(value, str | Path) and str(value).lower().endswith(".npy"):
        value = load(Path(value))
    elif isinstance(value, str) and kind != "string":
        value = _parsed(value)
    if kind == "string":
        return np.asarray(value, str).astype(object)
    given = np.asarray(value)
    if given.dtype.kind == "c":  # `astype` would drop the imaginary parts
        raise TypeError
    with np.errstate(all="ignore"):
        array = given.astype(kind)
    is_kept = np.isfinite(array) == np.isfinite(given) if "float" in kind else array == given
    if not is_kept.all():
        raise ValueError
    return array


def _parsed(text: str) -> Any:
    """Read a number, true or false, or a list of them. Unlike in JSON, `.5`, `-inf` and `True` are allowed."""

    def as_json(found: re.Match[str]) -> str:
        if (word := found[0].lower()) in ("true", "false"):
            return word
        return json.dumps(int(word) if word.lstrip("+-").isdecimal() else float(word))

    text = re.sub(r"[^\s,\[\]]+", as_json, text)
    return json.loads(f"[{text}]" if "," in text and "[" not in text else text)


def _shaped(array: Any, port: Port) -> Any:
    if port.shape is None:
        return array
    rank = len(port.shape)
    own = [1] * rank if array.size == 1 else [1] * (rank - array.ndim) + list(array.shape)
    sizes = [dim if isinstance(dim, int) else size for dim, size in zip(port.shape, own, strict=True)]
    return np.broadcast_to(array.reshape(own), sizes).copy()
