"""A model's inputs and outputs, described in the same way at every level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Arrays = dict[str, Any]
"""Values by name: NumPy arrays, or lists of them for sequences."""
Bounds = tuple[int, int | None]
"""The smallest size of a dimension, and the largest if it has one."""
HUGE = 1e30
"""A number from this magnitude on stands for infinity, as the lowest float does in a mask."""


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    type: str
    """A NumPy type name, `string`, or `sequence<...>` or `optional<...>` of one."""
    shape: tuple[int | str | None, ...] | None
    optional: bool = False
    """An input that has a default."""

    def to_json(self) -> dict[str, Any]:
        shape = None if self.shape is None else list(self.shape)
        return {"name": self.name, "shape": shape, "type": self.type}

    def __str__(self) -> str:
        dims = "..." if self.shape is None else ",".join("?" if d is None else str(d) for d in self.shape)
        return f"{self.type}[{dims}]"


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


@dataclass
class InputUse:
    """What the graph does with an input, which says what values are valid."""

    index_limit: int | None = None
    is_length: bool = False
    is_additive_mask: bool = False
    default: Any = None
    needed_shape: tuple[int | str, ...] | None = None
    """Its shape, with sizes that must follow others written as arithmetic on those."""


def sizes_in(feeds: Mapping[str, Any], ports: Sequence[Port]) -> dict[str, int]:
    """Read the size of each dynamic dimension off these feeds."""
    shapes = ((port.shape or (), getattr(feeds.get(port.name), "shape", ())) for port in ports)
    pairs = (pair for dims, sizes in shapes for pair in zip(dims, sizes, strict=False))
    return {dim: size for dim, size in pairs if isinstance(dim, str)}
