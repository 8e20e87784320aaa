"""What the runner needs from a model, whatever its level."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from gsurg.host.live import RunGraph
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
    """Describes each defect that loading repaired."""
    files: list[Path]
    """The files that it was read from, the model's own first."""
    runtime: str = ""
    """The name of the runtime that last ran it."""
    own_runtime: Runtime | None = None
    """Where an ONNX model runs unless a session says otherwise. By default that is the literal runtime."""

    @abstractmethod
    def signature(self) -> Signature: ...

    def ranges(self) -> dict[str, Bounds]:
        """Return the range that the model declares for each dynamic dimension."""
        return {}

    def is_complex(self) -> bool:
        """Tell whether it computes with a complex type."""
        return False

    def module_tree(self) -> list[dict[str, Any]]:
        """List a torch program's modules, each with its `path`, `class` and `uses` of fft, complex and random."""
        return []

    def streaming(self) -> dict[str, Any] | None:
        """Return how to drive it in pieces, as a meta file holds that, if it is a streaming model."""
        return None

    def runtime_shortfall(self) -> str | None:
        """Say why the installed runtime is too old for the file, which sessions work around."""
        return None

    def remember_runs(self) -> None:  # noqa: B027
        """Keep its plain sessions loaded from now on, with what they gave, where loading takes long."""

    def is_paged(self) -> bool:
        """Tell whether it is so large that its sessions load a few layers at a time."""
        return False

    def prepare_to_run_ahead(self, runtime: Runtime | None) -> bool:
        """Make it safe for another thread to load and run it in this runtime. Return False if that cannot be done."""
        return False

    def updates_buffers(self) -> bool:
        """Tell whether it keeps state inside itself, so that one call changes what the next gives."""
        return False

    def has_free_noise(self) -> bool:
        """Tell whether it has random operators that cannot be seeded in its runtime."""
        return False

    def with_chirps(self) -> Self:
        """Return a twin whose random operators give a chirp, which a `.pte` file can be made to do too."""
        raise NotImplementedError

    def values(self) -> Values:
        """Describe each value by its type, its symbolic shape and, if it is small and known, its content."""
        return Values()

    def guards(self) -> list[Guard]:
        """List what tracing assumed about the sizes of the inputs."""
        return []

    @cached_property
    def decisions(self) -> Decisions:
        signature = self.signature()
        inputs, outputs = ([port.name for port in side] for side in (signature.inputs, signature.outputs))
        return find_decisions(self.rows(), self.values(), inputs, outputs)

    def stored_values(self) -> Iterator[tuple[str, Any]]:
        """Yield each weight and constant with its name, reading one at a time."""
        return iter(())

    def element_counts(self, feeds: Arrays) -> dict[str, int]:
        """Count the elements of each computed value on these feeds, where that is possible. Raises RunError."""
        return {}

    def time_shares(self, feeds: Arrays) -> dict[str, float]:
        """Measure each node's share of a run's time, by its first output, where that is possible. Raises RunError."""
        return {}

    @abstractmethod
    def metadata(self) -> dict[str, str]: ...

    @abstractmethod
    def header(self) -> dict[str, Any]:
        """Return the facts about the model as a whole, such as its opsets."""

    @abstractmethod
    def rows(self) -> list[Row]: ...

    @abstractmethod
    def node_count(self) -> int: ...

    @abstractmethod
    def size(self) -> int:
        """Return the number of bytes that it takes on disk."""

    @abstractmethod
    def input_uses(self) -> dict[str, InputUse]: ...

    @abstractmethod
    def defect(self) -> str | None:
        """Say why the model is not valid, or return None if it is."""

    @abstractmethod
    def copy_model(self) -> Any:
        """Copy the graph for a pass to change. The copy shares the weights."""

    @abstractmethod
    def succeeded_by(self, model: Any) -> "Program":
        """Wrap a pass's result as the next stage. After a conversion, that is a program of another level."""

    @abstractmethod
    def follow(self, earlier: Self) -> None:
        """Take over an earlier stage's random seeds. If that ran in the real runtime, this one must too."""

    @abstractmethod
    def session(self, probe: Probe | None = None, runtime: Runtime | None = None) -> Session:
        """Load the model, by default in its literal runtime. Random operators give the same noise on every run."""

    @abstractmethod
    def deployed(self, threads: int | None) -> Session:
        """Load the file that it was read from as a user would, with nothing fixed. Raises RunError."""

    def deployed_parts(self, threads: int | None) -> RunGraph:
        """Do the same for each graph of a model that may have two."""
        run = self.deployed(threads)
        return lambda part, feeds: run(feeds)

    @abstractmethod
    def save(self, path: Path, *, external_data: bool) -> list[Path]:
        """Write the model into an empty folder, and return the data files beside it."""

    def close(self) -> None:  # noqa: B027
        """Close any files that it reads weights from."""

    def export(self, like: Any) -> Any:
        """Return the model as the same kind of object as `like`."""
        return self.model
