"""A set of inputs, and whether it fits a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from gsurg.surgery.errors import suggest
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.samples.playback import Clip, Feedback

Role = Literal["given", "typical", "edge", "extreme"]
"""What a sample is fit to judge.

`given` ones are the user's. `typical` ones are made up in their place. Both kinds decide a loss, and give the
reported figures. An `edge` has ordinary values at an unusual size, index or mask, and shows only a loss that is
far out of line. An `extreme` one is very loud or quiet, or runs for many steps, and is unfit to judge a loss.
"""
STATE_OVER_TIME = "a clip"
"""Stands in a gap for any run over all windows of a recording."""


@dataclass(frozen=True)
class Sample:
    label: str
    feeds: Arrays
    role: Role = "given"
    may_crash: bool = False
    """Whether it may make some tensor empty, which not every kernel survives."""
    feedback: Feedback | Clip | None = None
    """Set if it is a run of many steps."""
    injected: Arrays = field(default_factory=dict)
    """Inner values that are fed in, in place of what the graph computes for them."""
    seconds: float | None = None
    """The new audio in it, if it comes from an audio file."""

    @property
    def decides(self) -> bool:
        return self.role in ("given", "typical")

    @property
    def is_silent(self) -> bool:
        arrays = (each for each in self.feeds.values() if isinstance(each, np.ndarray) and each.size > 1)
        signals = [each for each in arrays if "float" in each.dtype.name]
        return bool(signals) and not any(each.any() for each in signals)


@dataclass(frozen=True)
class Case:
    """A sample with the outputs that the reference gives for it."""

    sample: Sample
    outputs: Arrays

    def as_extreme(self) -> "Case":
        return replace(self, sample=replace(self.sample, role="extreme"))


@dataclass(frozen=True)
class Gap:
    """Something that no sample reached, and how the user can reach it."""

    what: str
    how: str
    sample: str | None = field(default=None, compare=False)
    """The label of the sample that would reach it, if one would."""


def misfit(feeds: Arrays, ports: Sequence[Port]) -> str | None:
    """Say why the model cannot take these feeds, and what to do about it."""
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
