"""What the runner needs from a model, whatever its level."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from gsurg.surgery.graph.flow import Decisions, find_decisions
from gsurg.surgery.graph.levels import Level
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.ports import Arrays, Bounds, InputUse, Signature
from gsurg.surgery.graph.values import Guard, Values
from gsurg.surgery.runtimes.session import Probe, Runtime, Session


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

    def values(self) -> Values:
        """The type, symbolic shape and short content of each value, by its name in the rows."""
        return Values()

    def guards(self) -> list[Guard]:
        """For a traced program: what tracing assumed about the sizes of the inputs."""
        return []

    @cached_property
    def decisions(self) -> Decisions:
        signature = self.signature()
        inputs, outputs = ([port.name for port in side] for side in (signature.inputs, signature.outputs))
        return find_decisions(self.rows(), self.values(), inputs, outputs)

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
    def session(self, probe: Probe | None = None, runtime: Runtime | None = None) -> Session:
        """Load the model, by default in its literal runtime. Random operators give the same noise on every run."""

    @abstractmethod
    def save(self, path: Path, *, external_data: bool) -> list[Path]:
        """Writes the model into an empty folder, and returns the data files that it put beside it."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of the files that it reads weights from."""

    @abstractmethod
    def export(self, like: Any) -> Any:
        """The model, as the same kind of object as `like`."""
