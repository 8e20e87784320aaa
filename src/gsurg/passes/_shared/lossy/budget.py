"""The accuracy that a result must reach, and how far a version of the model is from it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Gauge, Point, Reading, Runs, lowest
from gsurg.surgery.verify.metrics import EXACT_SNR

_SEARCH_SAMPLES = 2
"""Each step of a search runs only this many samples. The chosen version is then run on all."""
_UNUSABLE = 1e30
"""The harm of a version that does not run."""


def open_gauge(context: PassContext, min_snr: float | None, feeds: Sequence[Arrays] = ()) -> Gauge | None:
    """Prepare to measure versions of the pass's input, on the samples that the check will judge the loss on.

    `feeds` puts the user's among those into another order. Return None if the model cannot be run, which only
    --no-verify lets come this far.
    """
    program, sampler = context.program, context.sampler
    if min_snr is not None and not 0 < min_snr < EXACT_SNR:
        raise InputError(f"min_snr={min_snr:g} is no usable budget. Give decibels above 0, such as 30.")
    try:
        chosen = feeds if len(feeds) == len(context.deciding) else context.deciding or feeds
        return Gauge(
            program, chosen or sampler.given_feeds(program) or sampler.feeds_for(program), context.clips
        )
    except (InputError, RunError) as error:
        if min_snr is not None:
            raise InputError(f"min_snr needs a model that runs: {error}") from error
        context.note("the loss was not measured, since the model cannot be run here")
        return None


class Budget:
    """The lowest SNR that each output may have on each sample."""

    def __init__(self, gauge: Gauge, targets: Reading) -> None:
        self._gauge, self.targets = gauge, targets
        self.reading: Reading = {}
        """The reading of the version that was checked last."""

    def holds(self, version: Program) -> bool:
        try:
            self.reading = self._gauge.read(self._gauge.run(version))
        except RunError:
            self.reading = dict.fromkeys(self.targets, -EXACT_SNR)
        return self.is_met_by(self.reading)

    def is_met_by(self, reading: Reading) -> bool:
        return all(reading[point] >= target for point, target in self.targets.items())

    def harm_beyond(self, base: Runs) -> Callable[[Program], float]:
        """Return a measure of the error that a version adds to `base`, as a share of what the budget has left.

        Only the samples that did worst in the last check are run.
        """
        spent = self._gauge.read(base)
        room = {p: max(_power(snr) - _power(spent[p]), _power(snr) / 10) for p, snr in self.targets.items()}
        by_shortfall = sorted(self.targets, key=lambda point: self.reading[point] - self.targets[point])
        samples = list(dict.fromkeys(point.sample for point in by_shortfall))[:_SEARCH_SAMPLES]

        def harm(version: Program) -> float:
            try:
                added = self._gauge.read(self._gauge.run(version, samples), base)
            except RunError:
                return _UNUSABLE
            return max(
                (_power(snr) / room[point] for point, snr in added.items() if point in room), default=0.0
            )

        return harm


def report_loss(context: PassContext, gauge: Gauge, reading: Reading, least: float) -> str:
    """Record the loss, and have the check hold the result to `least` dB. Return the loss in words."""
    snr, spectrogram = lowest(reading), lowest(reading, "spectrogram")
    figures: dict[str, Any] = {"snr": snr, "spectrogram_snr": spectrogram, "tipped_samples": len(gauge.held)}
    context.figures.update(figures)
    if gauge.held:
        context.note(
            f"on {len(gauge.held)} of {len(gauge.truth)} samples the rounded weights tip a rounding or an index, "
            "which changes an output's length or whole numbers. Those were measured with the original's decisions"
        )
    context.holds_decisions = bool(gauge.held)
    context.budget(least)
    words = "exact" if snr in (None, EXACT_SNR) else f"{snr:.1f} dB"
    return words if spectrogram is None else f"{words} (spectrogram {spectrogram:.1f} dB)"


def audible(reading: Reading) -> Reading:
    """Keep only the spectrogram's figure for a waveform, which may drift in phase and still sound right."""
    spectral = {point._replace(view="values") for point in reading if point.view == "spectrogram"}
    return {point: snr for point, snr in reading.items() if point not in spectral}


def worst_point(reading: Reading) -> Point:
    return min(reading, key=reading.__getitem__)


def _power(snr: float) -> float:
    return math.pow(10, -snr / 10)
