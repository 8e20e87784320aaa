"""How one job ended."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from gsurg.recipes.expect import Expectation


@dataclass
class Outcome:
    name: str
    output: str
    status: Literal["passed", "failed", "skipped"] = "failed"
    cached: bool = False
    """Whether the whole job came from the cache."""
    seconds: float = 0.0
    bytes: int | None = None
    nodes: int | None = None
    numerics: dict[str, float] | None = None
    checks: list[Expectation] = field(default_factory=list)
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    report: dict[str, Any] | None = None
    """What `gsurg apply --json` would print."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Outcome":
        return replace(cls(**document), checks=[Expectation(**check) for check in document["checks"]])
