"""What a check found."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.samples.sample import Gap, Sample
from gsurg.surgery.verify.hearing import Heard
from gsurg.surgery.verify.metrics import EXACT_SNR, Comparison, worst


@dataclass
class Verdict:
    previous: list[Comparison] = field(default_factory=list)
    """Each output against the check's reference, on each given or typical sample."""
    original: list[Comparison] = field(default_factory=list)
    """The same against the model that the run began with."""
    regions: list[Comparison] = field(default_factory=list)
    further: list[str] = field(default_factory=list)
    """The labels of the samples that were made for this change."""
    gaps: list[Gap] = field(default_factory=list)
    floor_snr: float | None = None
    """Set when the result was accepted because the model amplifies rounding this much."""
    floor_ulps: float | None = None
    """The error inside the model that had that effect, if one was added."""
    spectrogram_snr: float | None = None
    heavy_losses: list[tuple[str, float]] = field(default_factory=list)
    """The outputs whose loss is within its budget and yet likely to be heard, each with its SNR."""
    heard: Heard = field(default_factory=Heard)
    """The listener's figures: of a lossy pass against the stage before, and of the file against the original."""
    is_shapes_only: bool = False
    end_to_end: list[str] = field(default_factory=list)
    """What was checked against the original itself, which covers all stages at once: by the gaps' `sample`."""
    notes: list[str] = field(default_factory=list)

    def miss(self, *gaps: Gap) -> None:
        self.gaps += [gap for gap in dict.fromkeys(gaps) if gap not in self.gaps]

    def leave_out(self, labels: Collection[str]) -> None:
        """Drop these samples from the figures."""
        for figures in (self.previous, self.original):
            figures[:] = [each for each in figures if each.sample not in labels]

    def all_notes(self) -> list[str]:
        if self.floor_ulps is None or self.floor_snr is None:
            return self.notes
        effect = f"leaves its outputs at {self.floor_snr:.1f} dB"
        if self.floor_snr == -EXACT_SNR:
            effect = "changes its outputs' shape or indices"
        grounds = "on that alone, since no inner values can be compared"
        if self.regions:
            grounds = (
                f"since all {len(self.regions):,} changed values are right on the original's own tensors"
            )
        heard = "" if self.spectrogram_snr is None else f"; spectrogram {self.spectrogram_snr:.1f} dB"
        cause = f"an error of {self.floor_ulps:g} ulp inside it {effect}"
        return [f"this model amplifies rounding: {cause}. Accepted {grounds}{heard}", *self.notes]

    def summary(self) -> dict[str, Any]:
        previous, original = worst(self.previous), worst(self.original)
        return {
            "previous": previous and previous.to_json(),
            "original": original and original.to_json(),
            "floor_snr": self.floor_snr,
            "spectrogram_snr": self.spectrogram_snr,
            "heard": self.heard.figures(),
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
        self.verdict, self.sample, self.first, self.row = verdict, sample, first, row
        self.first_divergence: dict[str, Any] | None = None
        if first is not None:
            node = {"node": row and row.name, "op": row and row.op, "scope": row and row.scope}
            self.first_divergence = first.to_json() | node


def differs(output: Comparison) -> str:
    return f"the output {output.value!r} differs on {output.sample}: {output.describe()}."


def open_gaps(verdicts: list[Verdict]) -> list[Gap]:
    """List what no stage reached, and no check from end to end either."""
    covered = {label for each in verdicts for label in each.end_to_end}
    return list(dict.fromkeys(gap for each in verdicts for gap in each.gaps if gap.sample not in covered))
