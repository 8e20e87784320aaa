"""What the runner needs from a model, whatever its level."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from gsurg.surgery.lineage import Row
from gsurg.surgery.protocol import Level

Arrays = dict[str, Any]
"""Values by name: NumPy arrays, or lists of them for sequences."""
Session = Callable[[Mapping[str, Any]], Arrays]
"""Runs a model on feeds, of which it takes those that it needs. Raises RunError."""
Bounds = tuple[int, int | None]
"""The smallest size of a dimension, and the largest if it has one."""

NUDGE = "gsurg::nudge"
"""The feed that says by how many units in the last place a probe's nudged values move."""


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


@dataclass(frozen=True)
class Probe:
    """A variation of a model, for looking inside it. Only what the fetched values need is computed."""

    fetch: Sequence[str] | None = None
    """The values to return instead of the outputs."""
    override: Mapping[str, Any] = field(default_factory=dict)
    """Values that are read from the feeds, each with an example. Fetching one still gives what was computed."""
    nudge: Mapping[str, Any] = field(default_factory=dict)
    """Values, each with an example, that get the rounding error that the NUDGE feed asks for."""
    as_shipped: bool = False
    """Run with the runtime's default optimizations, as a user would, not operator by operator."""


class Program(ABC):
    """One stage of a model. It caches what it derives, so a changed model needs `succeeded_by`."""

    level: ClassVar[Level]
    model: Any
    repairs: list[str]
    """What had to be put right when it was loaded."""
    files: list[Path]
    """The files that it was read from, the model's own first."""
    runtime: str = ""
    """What last ran it."""

    @abstractmethod
    def signature(self) -> Signature: ...

    def ranges(self) -> dict[str, Bounds]:
        """The sizes that the model declares for its dynamic dimensions, by their names."""
        return {}

    def is_complex(self) -> bool:
        """Whether it computes with a complex type."""
        return False

    def module_tree(self) -> list[dict[str, Any]]:
        """For a torch program: each module's `path` and `class`, and its `uses` of fft, complex and random."""
        return []

    def has_free_noise(self) -> bool:
        """Whether it has random operators that its runtime gives no way to pin."""
        return False

    def stored_values(self) -> Iterator[tuple[str, Any]]:
        """Each weight and constant by its name in the rows, read one at a time."""
        return iter(())

    def element_counts(self, feeds: Arrays) -> dict[str, int]:
        """How large the computed values are on these feeds, where that can be told. Raises RunError."""
        return {}

    @abstractmethod
    def metadata(self) -> dict[str, str]: ...

    @abstractmethod
    def header(self) -> dict[str, Any]:
        """What describes the model as a whole, such as its opsets."""

    @abstractmethod
    def rows(self) -> list[Row]: ...

    @abstractmethod
    def node_count(self) -> int: ...

    @abstractmethod
    def size(self) -> int:
        """Bytes, as it would be stored."""

    @abstractmethod
    def input_uses(self) -> dict[str, InputUse]: ...

    @abstractmethod
    def defect(self) -> str | None:
        """Why the model is not valid, if it is not."""

    @abstractmethod
    def copy_model(self) -> Any:
        """A model to change freely. Weights are shared."""

    @abstractmethod
    def succeeded_by(self, model: Any) -> "Program":
        """The next stage, which follows this one. A conversion's is of another level."""

    @abstractmethod
    def follow(self, earlier: Self) -> None:
        """Takes over an earlier stage's noise, and must run in the real runtime if that one did."""

    @abstractmethod
    def session(self, probe: Probe | None = None) -> Session:
        """Random operators give the same noise on every run."""

    @abstractmethod
    def save(self, path: Path, *, external_data: bool) -> list[Path]:
        """Writes the model into an empty folder, and returns the data files that it put beside it."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of the files that it reads weights from."""

    @abstractmethod
    def export(self, like: Any) -> Any:
        """The model, as the same kind of object as `like`."""
