"""The problems that a model has on a target, and the passes that fix them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from gsurg.surgery.verify.metrics import EXACT_SNR

Severity = Literal["fail", "fallback"]
Kind = Literal["operator", "type", "attribute", "opset", "size", "format", "run"]

LOSSY = ("fp32", "fp16", "int8", "int4")
NEVER_PICKED = ("set-shape", "set-input", *LOSSY)
"""These change the interface or the values, so the user must name them."""
_SPECTRAL = ("lower-istft", "split-complex", "lower-stft")
_CLEANING = ("same-padding", "optimize", "fit-xnnpack", "set-opset")
_ORDER = ("set-shape", "set-input", *_SPECTRAL, *_CLEANING, *LOSSY, "fit-webgpu")
"""The order in which fixes work best."""
_PLACES_KEPT = 20  # keeps the report short; `count` still gives the number of nodes


class Place(NamedTuple):
    node: str
    module: str
    source: str

    def __str__(self) -> str:
        within = ", ".join(filter(None, (self.module and f"module {self.module}", self.source)))
        return f"{self.node} ({within})" if within else self.node


@dataclass(frozen=True)
class Problem:
    severity: Severity
    kind: Kind
    reason: str
    fixes: tuple[str, ...] = ()
    """The passes to try, in order. Each is for the nodes that the one before it leaves."""


@dataclass
class Finding:
    subject: str
    """An operator, or the model."""
    problem: Problem
    places: list[Place] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.subject}: {self.problem.reason}"

    def to_json(self) -> dict[str, Any]:
        problem = self.problem
        return {
            "severity": problem.severity,
            "kind": problem.kind,
            "subject": self.subject,
            "reason": problem.reason,
            "count": len(self.places),
            "places": [place._asdict() for place in self.places[:_PLACES_KEPT]],
            "fix": next(iter(problem.fixes), None),
        }


def of_model(severity: Severity, kind: Kind, reason: str, *fixes: str) -> Finding:
    return Finding("the model", Problem(severity, kind, reason, fixes))


def grouped(found: Iterable[tuple[str, Problem, Place]]) -> list[Finding]:
    """Make one finding of all the nodes that have the same operator and problem."""
    findings: dict[tuple[str, Problem], Finding] = {}
    for subject, problem, place in found:
        findings.setdefault((subject, problem), Finding(subject, problem)).places.append(place)
    return list(findings.values())


def pass_name(fix: str) -> str:
    return fix.partition(":")[0]


def in_order(fixes: Iterable[str]) -> list[str]:
    """Sort fixes into their best order, keeping for each pass the lowest opset, or the forced form."""

    def rank(fix: str) -> tuple[int, int]:
        name, _, options = fix.partition(":")
        return _ORDER.index(name), int(options) if options.isdecimal() else -len(options)

    first: dict[str, str] = {}
    for fix in sorted(fixes, key=rank):
        first.setdefault(pass_name(fix), fix)
    return list(first.values())


@dataclass
class Assessment:
    target: str
    findings: Sequence[Finding]
    source: str
    """What the findings were read from, with its version."""
    ran: bool = False
    runs: Sequence[dict[str, Any]] = ()
    """What each of the target's own runtimes gave, after --run."""

    def having(self, severity: Severity) -> list[Finding]:
        return [finding for finding in self.findings if finding.problem.severity == severity]

    def basis(self) -> str:
        if self.runs:
            return f"run in {' and in '.join(map(_described, self.runs))}"
        return f"run in {self.source}" if self.ran else f"not run, only looked up in {self.source}"

    def to_json(self) -> dict[str, Any]:
        return {
            "target": self.target,
            "ok": not self.having("fail"),
            "ran": self.ran,
            "runs": list(self.runs),
            "source": self.source,
            "findings": [each.to_json() for each in (*self.having("fail"), *self.having("fallback"))],
        }


def _described(run: dict[str, Any]) -> str:
    if run["snr"] is None:
        return str(run["runtime"])
    distance = "exactly as on" if run["snr"] >= EXACT_SNR else f"{run['snr']:.1f} dB from"
    return f"{run['runtime']}, {distance} the CPU"
