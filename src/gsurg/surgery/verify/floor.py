"""Measures how much a model amplifies rounding, which no rewrite of it can do better than."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import NUDGE, Probe
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.verify.metrics import EXACT_SNR, compare, spectrogram_snr

# Whether rounding tips a duration or a quantization step is chance, so the nudge grows until it does too.
_ULPS = (1, 4, 16, 64)
MARGIN = 12.0
"""Two draws of amplified rounding differ by up to about this many dB."""


@dataclass(frozen=True)
class Run:
    """A sample on which two stages disagree."""

    sample: Sample
    """As the original takes it."""
    feeds: Arrays
    """As the earlier stage takes it."""
    reference: Arrays
    result: Arrays


@dataclass(frozen=True)
class Distance:
    snr: float
    spectrogram_snr: float | None

    @classmethod
    def between(cls, reference: Arrays, result: Arrays) -> "Distance":
        found = [compare(name, "", value, result.get(name)) for name, value in reference.items()]
        spectra = [spectrogram_snr(value, result.get(name)) for name, value in reference.items()]
        return cls(min(each.snr for each in found), min((s for s in spectra if s is not None), default=None))

    def explains(self, other: "Distance") -> bool:
        spectra = self.spectrogram_snr, other.spectrogram_snr
        if spectra[0] is not None and spectra[1] is not None and spectra[1] < spectra[0] - MARGIN:
            return False
        return other.snr >= self.snr - MARGIN


@dataclass(frozen=True)
class Floor:
    distance: Distance
    ulps: int
    reached: bool
    """Whether rounding alone moves the outputs as far as the pass did."""


def measure_floor(program: Program, nudged: Mapping[str, Any], runs: Sequence[Run]) -> Floor:
    """Adds rounding error to the `nudged` values of the earlier stage, and sees how far its outputs move."""
    if not nudged:
        return Floor(Distance(EXACT_SNR, None), 0, reached=False)
    session = program.session(Probe(nudge=nudged))
    floors = []
    for run in runs:
        observed = Distance.between(run.reference, run.result)
        for ulps in _ULPS:
            try:
                distance = Distance.between(
                    run.reference, session(run.feeds | {NUDGE: np.array(ulps, np.float32)})
                )
            except RunError:
                distance = Distance(EXACT_SNR, None)
            if distance.explains(observed):
                floors.append(Floor(distance, ulps, reached=True))
                break
        else:
            return Floor(distance, ulps, reached=False)
    return min(floors, key=lambda floor: floor.distance.snr)
