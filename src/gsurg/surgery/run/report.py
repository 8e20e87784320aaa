"""What a run found, stage by stage. `to_json` is the report that users get."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol

import gsurg
from gsurg.surgery.graph.lineage import Change, Row
from gsurg.surgery.run.closing import Outcome, closing_line
from gsurg.surgery.run.context import Declined
from gsurg.surgery.storage.run_folder import FORMAT, VERSION
from gsurg.surgery.verify.verdict import Verdict, open_gaps

_BAR_WIDTH = 20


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
    model: str | None = None
    samples: list[dict[str, str]] = field(default_factory=list)
    """Like `model`, what the run folder keeps of it."""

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
            "notes": [*self.notes, *(self.verdict.all_notes() if self.verdict else ())],
            "declined": [asdict(declined) for declined in self.declined],
        }


@dataclass
class Report:
    input: str | None
    output: str | None = None
    meta: str | None = None
    run_dir: str | None = None
    runtime: str | None = None
    samples: list[str] = field(default_factory=list)
    """The given or typical samples, which every stage was run on."""
    given_samples: int = 0
    against_eager: bool = False
    """Whether the original's outputs came from the torch module itself, on some samples at least."""
    host_steps: list[str] = field(default_factory=list)
    assumptions: list[dict[str, str]] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    error: dict[str, Any] | None = None
    is_checked: bool = False
    is_export: bool = False

    def to_json(self) -> dict[str, Any]:
        verdicts = [stage.verdict for stage in self.stages if stage.verdict]
        heavy = min((snr for each in verdicts for _, snr in each.heavy_losses), default=None)
        outcome = self._outcome(verdicts, heavy)
        document = {
            "format": FORMAT,
            "version": VERSION,
            "gsurg": gsurg.__version__,
            "ok": self.error is None,
            "outcome": outcome,
            "verified": outcome == "verified",
            "made_up": bool(self.samples) and not self.given_samples,
            **{key: value for key, value in vars(self).items() if not key.startswith("is_")},
            "further_samples": list(dict.fromkeys(label for each in verdicts for label in each.further)),
            "not_reached": [{"what": gap.what, "how": gap.how} for gap in open_gaps(verdicts)],
            "amplifies_rounding": any(each.floor_snr is not None for each in verdicts),
            "heavy_loss_snr": heavy,
            "stages": [stage.to_json() for stage in self.stages],
        }
        return document | {"summary": None if self.error else "".join(closing_line(document))}

    def _outcome(self, verdicts: list[Verdict], heavy_loss: float | None) -> Outcome:
        if self.error is not None:
            return "failed"
        if not self.is_checked:
            return "skipped"
        if heavy_loss is not None:
            return "heavy-loss"
        if any(each.is_shapes_only for each in verdicts):
            return "shapes-only"
        is_changed = self.is_export or any(stage.status == "changed" for stage in self.stages)
        return "verified" if is_changed else "unchanged"


class Listener(Protocol):
    def working(self, text: str) -> None:
        """Report that something which may take a while has begun."""

    def finished(self, stage: Stage) -> None: ...


def progress_bar(share: float) -> str:
    return f"[{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%}"


class Silent:
    def working(self, text: str) -> None:
        pass

    def finished(self, stage: Stage) -> None:
        pass
