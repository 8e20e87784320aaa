"""A set of inputs, and whether it fits a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.surgery.errors import suggest
from gsurg.surgery.graph.ports import Arrays, Port


@dataclass(frozen=True)
class Sample:
    label: str
    feeds: Arrays


def misfit(feeds: Arrays, ports: Sequence[Port]) -> str | None:
    """Why the model cannot take these feeds, with the next step."""
    by_name = {port.name: port for port in ports}
    for name in feeds:
        if name not in by_name:
            return f"the model has no input {name!r}. {suggest(name, by_name)}"
    for port in ports:
        if port.name in feeds:
            if problem := _array_misfit(feeds[port.name], port):
                return problem
        elif not port.optional and not port.type.startswith("optional"):
            return f"the input {port.name!r} ({port}) is missing. Add it."
    return None


def _array_misfit(array: Any, port: Port) -> str | None:
    if not isinstance(array, np.ndarray) or "<" in port.type:
        return None
    kind = "string" if array.dtype.kind in "OUS" else array.dtype.name
    if kind != port.type and port.type != "unknown":
        return f"{port.name!r} is {kind}, but the model takes {port.type}. Convert it with .astype()."
    if port.shape is not None:
        sizes = zip(port.shape, array.shape, strict=False)
        if array.ndim != len(port.shape) or any(isinstance(dim, int) and dim != size for dim, size in sizes):
            return f"{port.name!r} has the shape {list(array.shape)}, but the model takes {port}. Reshape it."
    return None
