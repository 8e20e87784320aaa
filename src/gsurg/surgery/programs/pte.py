"""A `.pte` file as the runner sees it: it can be run and written, but not changed or looked into."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from executorch.exir import schema
from executorch.exir.tensor import get_scalar_type

from gsurg.host import meta as stored
from gsurg.surgery.errors import InputError, RunError, brief
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.ports import Bounds, InputUse, Port, Signature
from gsurg.surgery.private_api.executorch import deserialize_pte_binary, set_threads
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.executorch import PteSession, operator_of
from gsurg.surgery.runtimes.probing import executorch_noise
from gsurg.surgery.runtimes.session import Probe, Runtime, Session
from gsurg.surgery.storage.meta import meta_path

_SIDES = ("inputs", "outputs")


@dataclass(frozen=True)
class Outline:
    """What is known of the program that was lowered. The file itself holds no names."""

    signature: Signature
    ranges: dict[str, Bounds]
    rows: list[Row]
    uses: dict[str, InputUse] = field(default_factory=dict)
    stateful: bool = False
    random: bool = False


class PteProgram(Program):
    level = "pte"
    runtime = "ExecuTorch"
    model: bytes

    def __init__(self, data: bytes, outline: Outline | None = None) -> None:
        self.model, self.repairs, self.files = data, [], []
        if outline is not None:
            self._outline = outline

    @classmethod
    def from_file(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(f"{path} does not exist. Check the path.")
        program = cls(path.read_bytes())
        if program.model[4:6] != b"ET":
            raise InputError(f"{path} is not an ExecuTorch program. Check the path.")
        program.files = [path]
        return program

    def signature(self) -> Signature:
        return self._outline.signature

    def ranges(self) -> dict[str, Bounds]:
        return self._outline.ranges

    def updates_buffers(self) -> bool:
        return self._outline.stateful

    def has_free_noise(self) -> bool:
        return self._outline.random

    def with_chirps(self) -> Self:
        return type(self)(executorch_noise.with_chirps(self.model), replace(self._outline, random=False))

    def metadata(self) -> dict[str, str]:
        return {}

    def header(self) -> dict[str, Any]:
        return {"format": "pte", "level": self.level}

    def rows(self) -> list[Row]:
        return self._outline.rows

    def node_count(self) -> int:
        return sum(row.op not in ("output", "getitem") for row in self.rows())

    def size(self) -> int:
        return len(self.model)

    def input_uses(self) -> dict[str, InputUse]:
        return self._outline.uses

    def defect(self) -> str | None:
        return None

    def copy_model(self) -> bytes:
        return self.model

    def succeeded_by(self, model: Any) -> Self:
        return self

    def follow(self, earlier: Self) -> None:
        self._outline = earlier._outline

    def session(self, probe: Probe | None = None, runtime: Runtime | None = None) -> Session:
        if probe is not None and (probe.fetch is not None or probe.override or probe.nudge):
            raise RunError("ExecuTorch's runtime shows no inner values")
        return PteSession(self.model, self.signature(), self.ranges(), stateful=self._outline.stateful)

    def deployed(self, threads: int | None) -> Session:
        session = PteSession(self.model, self.signature(), self.ranges(), stateful=False)
        if threads:
            set_threads(threads)
        return session

    def save(self, path: Path, *, external_data: bool) -> list[Path]:
        path.write_bytes(self.model)
        return []

    @cached_property
    def _outline(self) -> Outline:
        """Read the outline from the file, with the names from its meta file if it has one."""
        path = self.files[0]
        try:
            plans = deserialize_pte_binary(self.model).program.execution_plan
            plan = next(each for each in plans if each.name == "forward")
        except Exception as error:
            raise InputError(f"{path} is damaged, or has no method 'forward': {brief(error)}.") from error
        called = enumerate(operator_of(plan, each.instr_args) for each in plan.chains[0].instructions)
        rows = [Row(f"instruction_{i}", op, {}, [], [f"instruction_{i}"], [], {}) for i, op in called if op]
        # A buffer is written back in place, as by `copy_`.
        stateful = any(row.op.endswith("_") for row in rows)
        random = any(row.op.startswith("rand") for row in rows)
        with suppress(stored.MetaError, KeyError, TypeError):
            document = stored.read(meta_path(path))
            if stored.belongs_to(document, path):
                sides = ([Port(p["name"], p["type"], tuple(p["shape"])) for p in document[k]] for k in _SIDES)
                ranges = {name: (low, high) for name, (low, high) in document.get("dims", {}).items()}
                return Outline(Signature(*map(tuple, sides)), ranges, rows, stateful=stateful, random=random)
        sides = (
            [_port(f"{k[:-1]}_{i}", plan.values[v].val) for i, v in enumerate(getattr(plan, k))]
            for k in _SIDES
        )
        return Outline(Signature(*map(tuple, sides)), {}, rows, stateful=stateful, random=random)


def _port(name: str, value: Any) -> Port:
    """Describe an input or output. The file stores a dynamic size as its upper bound."""
    if not isinstance(value, schema.Tensor):
        return Port(name, "unknown", ())
    return Port(name, str(get_scalar_type(value.scalar_type)).removeprefix("torch."), tuple(value.sizes))
