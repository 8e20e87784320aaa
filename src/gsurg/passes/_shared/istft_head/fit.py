"""Recovers an iSTFT's parameters from its responses alone, whatever operators compute it.

One bin of one frame gives a windowed sinusoid. Its frequency is 1/n_fft, its phase says where the frame
starts, and the next frame's says how far the hop goes. Random spectra then settle the window and envelope.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gsurg.host.formula import Array
from gsurg.host.istft import synthesize
from gsurg.host.steps import Step
from gsurg.passes._shared.istft_head.refusal import FailedAt, NoHead, TooShort
from gsurg.passes._shared.signal.formulas import listed

_RANDOM_ROWS = 6  # random clips on which each sample's factor is fitted; with one, any window would fit
_COHERENT = 0.995  # the share of a response that must be one sinusoid; the rest allows for rounding
_SMALLEST_FFT = 4  # the probe uses bin 1, which must lie well below Nyquist
_NEGLIGIBLE = 1e-5  # float32 rounding with a margin, as a share of the peak or as radians per sample
_WHOLE_SAMPLE = 0.2  # how far from a whole number a frame's measured start may be
# An edge factor counts if it is this far from 1: well above both the fit's own error and float32 rounding.
_EDGE_OVER_ERROR, _SMALLEST_EDGE = 30, 2e-6
_USUAL_PEAK = 0.8  # a sampled window can miss its peak of 1, so one that gets above this keeps its scale
_SAME_FLOAT32 = 5e-7  # a few units in the last place


@dataclass(frozen=True)
class LinearMap:
    """The graph's linear map from a complex [batch, frames, bins] spectrum to a [batch, samples] waveform."""

    respond: Callable[[Array], Array]
    shape: tuple[int, int, int]
    constants: Sequence[Array]
    """The constant tensors that it reads, one of which may hold its window."""
    min_snr: float
    fixed_length: bool
    can_grow: bool
    """Whether the search can come back with a longer sample."""

    def impulse(self, frame: int, index: int, value: complex) -> Array:
        spectrum = np.zeros(self.shape, np.complex128)
        spectrum[0, frame, index] = value
        return _finite(self.respond(spectrum)[0])


@dataclass(frozen=True)
class IstftFit:
    fields: Step
    """The linear part of an `istft` host step."""
    conjugate: bool
    """Whether the graph takes the imaginary part with the opposite sign."""


@dataclass(frozen=True)
class _Response:
    """What the response to bin 1 of a single frame says about that frame."""

    n_fft: int
    conjugate: bool
    origin: int
    """The sample at which the frame starts."""
    amplitude: Array
    """The response with the sinusoid divided out: window times envelope times gain, for each sample."""


def fits(linear: LinearMap) -> list[IstftFit]:
    """List the iSTFTs that match the map on this sample, simplest first. Raises NoHead or TooShort."""
    _, frames, bins = linear.shape
    if _finite(linear.respond(np.zeros(linear.shape, np.complex128))).any():
        raise NoHead("it gives sound for an all-zero spectrum, so it has a bias", FailedAt.FLOW)
    middle = (frames - 1) // 2
    firsts = _responses(linear, middle)
    if not firsts:
        raise NoHead("its response to a single bin is not a windowed sinusoid", FailedAt.RESPONSE)

    reason = NoHead("its frames do not follow one another at a fixed hop", FailedAt.FRAMES)
    seconds = _responses(linear, middle + 1)
    for first, second in ((a, b) for a in firsts for b in seconds):
        hop = second.origin - first.origin
        same_sign = first.amplitude.sum() * second.amplitude.sum() > 0
        if second.n_fft != first.n_fft or not 0 < hop <= first.n_fft or bins > first.n_fft or not same_sign:
            continue
        # The probed frames must be clear of both edges, by twice the number of frames that overlap.
        if linear.can_grow and frames < 4 * -(-first.n_fft // hop) + 3:
            raise TooShort
        if found := _fit_envelopes(linear, first, middle, hop):
            return found
        reason = NoHead(
            f"it looks like an iSTFT (n_fft {first.n_fft}, hop {hop}), but no window and envelope reproduce it",
            FailedAt.ENVELOPE,
        )
    raise reason


def _responses(linear: LinearMap, frame: int) -> list[_Response]:
    """List where a frame may start. Half a period later fits too, with the opposite sign, so that comes last."""
    analytic = linear.impulse(frame, 1, 1) - 1j * linear.impulse(frame, 1, 1j)
    slope = float(np.angle(np.vdot(analytic[:-1], analytic[1:])))
    n_fft = round(2 * np.pi / abs(slope)) if abs(slope) > _NEGLIGIBLE else 0
    if n_fft < _SMALLEST_FFT:
        return []
    time = np.arange(len(analytic))
    demodulated = (analytic.conj() if slope < 0 else analytic) * np.exp(-2j * np.pi * time / n_fft)
    if abs(np.sum(demodulated**2)) < _COHERENT * np.vdot(demodulated, demodulated).real:
        return []

    support = np.flatnonzero(np.abs(demodulated) > _NEGLIGIBLE * np.abs(demodulated).max())
    phase_origin = -np.angle(np.sum(demodulated**2)) / 2 * n_fft / (2 * np.pi)
    found = []
    for half in range(2 * support[-1] // n_fft - 4, 2 * support[0] // n_fft + 3):
        exact = phase_origin + half * n_fft / 2
        origin = round(exact)
        if abs(exact - origin) < _WHOLE_SAMPLE and origin <= support[0] and support[-1] < origin + n_fft:
            amplitude = (demodulated * np.exp(2j * np.pi * origin / n_fft)).real
            found.append(_Response(n_fft, slope < 0, origin, amplitude))
    return sorted(found, key=lambda each: bool(each.amplitude.sum() < 0))


def _fit_envelopes(linear: LinearMap, response: _Response, index: int, hop: int) -> list[IstftFit]:
    rng = np.random.default_rng(0)
    draws = [
        rng.normal(size=(*linear.shape, 2)).astype(np.float16) @ [1, 1j]
        for _ in range(-(-_RANDOM_ROWS // linear.shape[0]))
    ]
    responses = np.concatenate([linear.respond(draw) for draw in draws])
    spectra = np.concatenate(draws).conj() if response.conjugate else np.concatenate(draws)

    start = index * hop - response.origin
    end = (linear.shape[1] - 1) * hop + response.n_fft - start - responses.shape[1]
    gains = _bin_gains(linear, response, index)
    base = {"n_fft": response.n_fft, "hop_length": hop, "trim": [start, end], "bin_gains": gains}
    guarded = bool(np.isfinite(responses).all())
    found = []
    for window, kind in _windows(linear, response, hop):
        envelope = {"kind": kind, "guarded": guarded, "head": [], "tail": []}
        fields = base | {"window": window, "gain": 1.0, "envelope": envelope}
        if fitted := _fit_gain(linear, fields, _finite(synthesize(fields, spectra)), _finite(responses)):
            found.append(IstftFit(fitted, response.conjugate))
    return sorted(found, key=lambda fit: len(fit.fields["envelope"]["head"] + fit.fields["envelope"]["tail"]))


def _fit_gain(linear: LinearMap, fields: Step, model: Array, actual: Array) -> Step | None:
    """Fit the gain, and factors for the samples at either edge that the envelope does not explain."""
    model_power, actual_power = np.sum(model**2, axis=0), np.sum(actual**2, axis=0)
    live, heard = model_power > 0, actual_power > 0
    if not (live & heard).any():
        return None
    factors = np.sum(model * actual, axis=0) / np.where(live, model_power, 1)
    # Each sample counts alike, since an envelope near zero makes the edges enormous.
    error = np.mean(np.sum((actual - model * factors) ** 2, axis=0)[heard] / actual_power[heard])
    if error > 10 ** (-linear.min_snr / 10):
        return None

    gain = float(np.median(factors[live & heard]))
    factors = np.where(live, factors / gain, 1)
    unexplained = np.flatnonzero(np.abs(factors - 1) > max(_EDGE_OVER_ERROR * np.sqrt(error), _SMALLEST_EDGE))
    middle = len(factors) // 2
    head = max(unexplained[unexplained < middle], default=-1) + 1
    last = min(unexplained[unexplained >= middle], default=len(factors))
    if unexplained.size and not linear.fixed_length and last - head < fields["n_fft"]:
        return None
    edges = {"head": listed(factors[:head]), "tail": listed(factors[last:])}
    envelope = fields["envelope"] | edges
    return fields | {"window": listed(fields["window"]), "gain": _tidy(gain), "envelope": envelope}


def _windows(linear: LinearMap, response: _Response, hop: int) -> Iterator[tuple[Array, str]]:
    """Yield windows and envelopes to try: the graph's constants first, as they are exact, then measured ones."""
    n_fft = response.n_fft
    stored = {}
    for constant in sorted(linear.constants, key=lambda array: array.size):
        for axis in np.flatnonzero(np.array(constant.shape) == n_fft):
            row = np.moveaxis(constant, axis, -1).reshape(-1, n_fft)[0].astype(np.float64)
            if row.any() and np.isfinite(row).all():
                stored[row.tobytes()] = _to_unit_peak(row)
    for window in (*stored.values(), np.ones(n_fft)):
        yield from ((window, kind) for kind in ("window_square", "none", "window"))

    seen = response.amplitude[response.origin :][:n_fft]
    if response.origin >= 0 and len(seen) == n_fft:
        # In the middle the response is w / sum(w^2) over the overlap, and that map is its own inverse.
        overlap = np.pad(seen**2, (0, -n_fft % hop)).reshape(-1, hop).sum(axis=0)[np.arange(n_fft) % hop]
        yield _to_unit_peak(seen / np.where(overlap > 0, overlap, 1)), "window_square"
        yield from ((_to_unit_peak(seen), kind) for kind in ("none", "window"))


def _bin_gains(linear: LinearMap, response: _Response, index: int) -> list[float] | None:
    """Measure each bin's weight relative to an inverse real FFT. Hand-made bases often do not double the inner bins."""
    bins, n_fft = linear.shape[2], response.n_fft
    angle = 2 * np.pi * (np.arange(len(response.amplitude)) - response.origin) / n_fft

    def gain(k: int) -> float:
        expected = response.amplitude * np.cos(k * angle)
        if bins <= n_fft // 2 + 1 and 2 * k % n_fft == 0:
            expected = expected / 2
        measured = float(expected @ linear.impulse(index, k, 1) / (expected @ expected))
        rounded = round(measured, 1)
        return rounded if abs(measured - rounded) < 10 ** (-linear.min_snr / 20) else _tidy(measured)

    inner_are_plain = all(gain(k) == 1 for k in {2, bins // 2, bins - 2} if 0 < k < bins - 1)
    gains = [1.0 if inner_are_plain and 0 < k < bins - 1 else gain(k) for k in range(bins)]
    return None if set(gains) == {1} else gains


def _to_unit_peak(window: Array) -> Array:
    peak = window[np.abs(window).argmax()]
    return np.asarray(window if _USUAL_PEAK < peak <= 1 else window / peak)


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0)


def _tidy(number: float) -> float:
    short = float(f"{number:.4g}")
    return short if abs(short - number) < _SAME_FLOAT32 * abs(number) else float(f"{number:.9g}")
