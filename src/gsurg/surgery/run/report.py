"""What a run found, stage by stage. `to_json` is the report that users get."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol

import gsurg
from gsurg.surgery.graph.lineage import Change, Row
from gsurg.surgery.run.context import Declined
from gsurg.surgery.storage.run_folder import FORMAT, VERSION
from gsurg.surgery.verify.verdict import Verdict


@dataclass
class Stage:
    name: str
    status: Literal["loaded", "changed", "unchanged", "written", "failed"]
    level: str
    options: dict[str, Any] = field(default_factory=dict)
    nodes: int | None = None
    bytes: int | None = None
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
    declined: list[Declined] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict | None = None
    rows: list[Row] | None = None
    changes: list[Change] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "status": self.status,
            "level": self.level,
            "options": self.options,
            "nodes": self.nodes,
            "bytes": self.bytes,
            "seconds": round(self.seconds, 3),
            "changes": len(self.changes),
            "numerics": self.verdict and self.verdict.summary(),
            "figures": self.figures,
            "notes": [*self.notes, *(self.verdict.notes if self.verdict else ())],
            "declined": [asdict(declined) for declined in self.declined],
        }


@dataclass
class Report:
    input: str | None
    output: str | None = None
    meta: str | None = None
    run_dir: str | None = None
    verified: bool = False
    runtime: str | None = None
    samples: list[str] = field(default_factory=list)
    made_up: bool = False
    against_eager: bool = False
    """Whether the original's outputs came from the torch module itself, on some samples at least."""
    host_steps: list[str] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    error: dict[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        head = {"format": FORMAT, "version": VERSION, "gsurg": gsurg.__version__, "ok": self.error is None}
        return head | vars(self) | {"stages": [stage.to_json() for stage in self.stages]}


class Listener(Protocol):
    def working(self, text: str) -> None:
        """Something that may take a while has begun."""

    def finished(self, stage: Stage) -> None: ...


class Silent:
    def working(self, text: str) -> None:
        pass

    def finished(self, stage: Stage) -> None:
        pass
