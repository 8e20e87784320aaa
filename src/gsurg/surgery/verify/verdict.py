"""What a check found."""

from dataclasses import dataclass, field
from typing import Any

from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.verify.metrics import Comparison, worst


@dataclass
class Verdict:
    previous: list[Comparison] = field(default_factory=list)
    """Each output on each sample, against the stage before."""
    original: list[Comparison] = field(default_factory=list)
    regions: list[Comparison] = field(default_factory=list)
    floor_snr: float | None = None
    """Set when the result was accepted because the model amplifies rounding this much."""
    spectrogram_snr: float | None = None
    notes: list[str] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        previous, original = worst(self.previous), worst(self.original)
        return {
            "previous": previous and previous.to_json(),
            "original": original and original.to_json(),
            "floor_snr": self.floor_snr,
            "spectrogram_snr": self.spectrogram_snr,
        }


class BrokenPromise(CheckError):
    """A stage does not give what its pass promised."""

    def __init__(
        self,
        message: str,
        verdict: Verdict | None = None,
        sample: Sample | None = None,
        first: Comparison | None = None,
        row: Row | None = None,
    ) -> None:
        super().__init__(message)
        self.verdict, self.sample = verdict, sample
        self.first_divergence: dict[str, Any] | None = None
        if first is not None:
            node = {"node": row and row.name, "op": row and row.op, "scope": row and row.scope}
            self.first_divergence = first.to_json() | node
