"""The accuracy that a result must reach, and how far a version of the model is from it."""

import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from gsurg.surgery.errors import CheckError, InputError, RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Gauge, Reading, Runs, Switched, lowest
from gsurg.surgery.verify.hearing import NO_LIMITS, Heard
from gsurg.surgery.verify.metrics import EXACT_SNR

BROKEN_SNR = 3.0
"""Below this many dB, the error has more than half of the signal's power."""
_SEARCH_SAMPLES = 2
"""Each step of a search runs only this many samples. The chosen version is then run on all."""
AIM = 0.95
"""The share of a perceptual limit that a search may use. The runtime's optimizer changes the rounding errors, so the
final check measures a slightly different loss."""
_UNUSABLE = 1e30
"""The harm of a version that does not run."""


def open_gauge(
    context: PassContext,
    min_snr: float | None,
    feeds: Sequence[Arrays] = (),
    limits: Heard = NO_LIMITS,
    *,
    program: Program | None = None,
    holds_durations: bool = False,
    most: int | None = None,
) -> Gauge | None:
    """Prepare to measure versions of the pass's input, on the samples that the check will judge the loss on.

    `feeds` puts the user's among those into another order, of which the first `most` are taken. `program` stands
    in for the input. The check will hold the result to `limits`. Return None if the model cannot be run, which only
    --no-verify lets come this far.
    """
    program, sampler = program or context.program, context.sampler
    check_min_snr(min_snr)
    try:
        chosen = feeds if len(feeds) == len(context.deciding) else context.deciding or feeds
        chosen = chosen or sampler.given_feeds(program) or sampler.feeds_for(program)
        gauge = Gauge(
            program,
            chosen[:most],
            context.clips,
            context.steps,
            holds_durations=holds_durations or bool(limits),
        )
    except (InputError, RunError) as error:
        if min_snr is not None or limits:
            raise InputError(
                f"{'a budget' if limits else 'min_snr'} needs a model that runs: {error}"
            ) from error
        context.note("the loss was not measured, since the model cannot be run here")
        return None
    if limits and (lacking := gauge.hear(gauge.truth).lacking(limits)):
        raise InputError(f"{lacking[0]}, and there is none. Leave it out, or use min_snr.")
    context.heard_limits = limits
    return gauge


def check_min_snr(min_snr: float | None) -> None:
    if min_snr is not None and not 0 < min_snr < EXACT_SNR:
        raise InputError(f"min_snr={min_snr:g} is no usable budget. Give decibels above 0, such as 30.")


def check_max_mb(max_mb: float | None) -> None:
    if max_mb is not None and not max_mb > 0:
        raise InputError(f"max_mb={max_mb:g} is no usable size. Give megabytes above 0.")


class Budget:
    """The lowest SNR that each output may have on each sample, and limits on the listener's figures."""

    def __init__(self, gauge: Gauge, targets: Reading, limits: Heard = NO_LIMITS) -> None:
        self.gauge, self.targets, self.limits = gauge, targets, limits
        self.reading: Reading = {}
        """The SNRs of the version that was checked last."""
        self.heard = Heard()
        """The perceptual figures of the version that was checked last."""

    @classmethod
    def asked(cls, gauge: Gauge, min_snr: float | None, limits: Heard = NO_LIMITS) -> "Budget":
        """Make the budget that a user's options state."""
        points = (
            [] if min_snr is None else [point for point in gauge.read(gauge.truth) if point.view == "values"]
        )
        return cls(gauge, dict.fromkeys(points, min_snr or 0), limits)

    def __str__(self) -> str:
        figures = {
            "min_snr": lowest(self.targets),
            **{f"max_{k}": v for k, v in self.limits.figures().items()},
        }
        return " with ".join(f"{name}={limit:g}" for name, limit in figures.items() if limit is not None)

    def holds(self, version: Program) -> bool:
        try:
            return self.is_met_by(self.gauge.run(version))
        except RunError:
            self.reading, self.heard = dict.fromkeys(self.targets, -EXACT_SNR), Heard()
            return False

    def is_met_by(self, runs: Runs) -> bool:
        self.reading, self.heard = self.gauge.read(runs), self.gauge.hear(runs) if self.limits else Heard()
        return not self.shortfall()

    def shortfall(self) -> str:
        """Say how the version that was checked last misses the budget. Return nothing if it does not."""
        if missed := [point for point, target in self.targets.items() if self.reading[point] < target]:
            point = min(missed, key=self.reading.__getitem__)
            return f"{point.value!r} is at {self.reading[point]:.1f} dB"
        return f"it has {self.heard}" if self.heard.over(self.limits.times(AIM)) else ""

    def harm_beyond(
        self, base: Runs, most_samples: int = _SEARCH_SAMPLES
    ) -> Callable[[Program | Switched], float]:
        """Return a measure of the error that a version adds to `base`, as a share of what the budget has left.

        Only the samples that did worst in the last check are run.
        """
        gauge, spent = self.gauge, self.gauge.read(base)
        room = {p: _left(_power(snr), _power(spent[p])) for p, snr in self.targets.items()}
        lost = gauge.hear(base).figures() if self.limits else {}
        heard_room = {k: _left(v**2, max(lost.get(k, 0), 0) ** 2) for k, v in self.limits.figures().items()}
        by_shortfall = sorted(self.targets, key=lambda point: self.reading[point] - self.targets[point])
        heard_on = gauge.heard_on(base) if self.limits else []
        samples = list(dict.fromkeys([*heard_on[:1], *(point.sample for point in by_shortfall), *heard_on]))

        def harm(version: Program | Switched) -> float:
            try:
                runs = gauge.run(version, samples[:most_samples])
            except RunError:
                return _UNUSABLE
            shares = [_power(snr) / room[p] for p, snr in gauge.read(runs, base).items() if p in room]
            if self.limits:
                added = gauge.hear(runs, base).figures() | {"moved": gauge.duration_drift(runs, base)}
                shares += [max(added.get(name, 0), 0) ** 2 / left for name, left in heard_room.items()]
            return max(shares, default=0.0)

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
    context.holds_decisions = bool(gauge.held or gauge.durations)
    context.budget(least)
    words = "exact" if snr in (None, EXACT_SNR) else f"{snr:.1f} dB"
    return words if spectrogram is None else f"{words} (spectrogram {spectrogram:.1f} dB)"


def refuse_broken(reading: Reading, context: PassContext, advice: str) -> None:
    """Raise CheckError if an output is lost in its error. This is for a pass that the user gave no budget."""
    by_output: dict[str, list[float]] = {}
    for point, snr in audible(reading).items():
        if snr < EXACT_SNR:
            by_output.setdefault(point.value, []).append(snr)
    if not by_output:
        return
    typical = {name: -EXACT_SNR if -EXACT_SNR in each else median(each) for name, each in by_output.items()}
    name = min(typical, key=typical.__getitem__)
    if typical[name] >= BROKEN_SNR:
        return
    # A language model that is fed noise amplifies any loss, while on text it may be fine.
    something_survives = typical[name] > -EXACT_SNR and max(map(max, by_output.values())) >= BROKEN_SNR
    if context.sampler.is_made_up and something_survives:
        context.note(
            "this model amplifies the loss on made-up inputs, so they say little; check it with --inputs"
        )
        return
    how = "infinite, NaN or of another shape" if typical[name] == -EXACT_SNR else f"at {typical[name]:.1f} dB"
    raise CheckError(
        f"the result is plainly broken: {name!r} is {how}. "
        f"Give real --inputs to calibrate on, {advice}, or name sensitive layers with keep=."
    )


def audible(reading: Reading) -> Reading:
    """Keep only the spectrogram's figure for a waveform, which may drift in phase and still sound right."""
    spectral = {point._replace(view="values") for point in reading if point.view == "spectrogram"}
    return {point: snr for point, snr in reading.items() if point not in spectral}


def _left(allowed: float, spent: float) -> float:
    """Return the error power that a budget has left, but at least a tenth of it, since errors are divided by this."""
    return max(allowed - spent, allowed / 10, 1e-30)


def _power(snr: float) -> float:
    return math.pow(10, -snr / 10)
