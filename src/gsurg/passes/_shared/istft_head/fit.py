"""Recovers an iSTFT's parameters from its responses alone, whatever operators compute it.

One bin of one frame gives a windowed sinusoid. Its frequency is 1/n_fft, its phase says where the frame
starts, and the next frame's says how far the hop goes. Random spectra then settle the window and envelope.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.host.formula import Array
from gsurg.host.istft import synthesize
from gsurg.passes._shared.istft_head.refusal import NoHead, Progress, TooShort

_RANDOM_ROWS = 6
_COHERENT = 0.995
_SMALLEST_FFT = 4


@dataclass(frozen=True)
class Tail:
    """A linear map from a complex [batch, frames, bins] spectrum to a [batch, samples] waveform."""

    respond: Callable[[Array], Array]
    shape: tuple[int, int, int]
    constants: Sequence[Array]
    """Tensors that it reads, among which its window may be."""
    min_snr: float
    fixed_length: bool
    can_grow: bool

    def impulse(self, frame: int, index: int, value: complex) -> Array:
        spectrum = np.zeros(self.shape, np.complex128)
        spectrum[0, frame, index] = value
        return _finite(self.respond(spectrum)[0])


@dataclass(frozen=True)
class Fit:
    fields: dict[str, Any]
    """The linear part of an `istft` host step."""
    conjugate: bool
    """Whether the graph takes the imaginary part with the opposite sign."""


@dataclass(frozen=True)
class _Frame:
    n_fft: int
    conjugate: bool
    origin: int
    profile: Array
    """The response with the sinusoid divided out: window times envelope times gain, for each sample."""


def fits(tail: Tail) -> list[Fit]:
    """Descriptions that match the tail on this sample, simplest first. Raises NoHead or TooShort."""
    _, frames, bins = tail.shape
    if _finite(tail.respond(np.zeros(tail.shape, np.complex128))).any():
        raise NoHead("it gives sound for an all-zero spectrum, so it has a bias", Progress.FLOW)
    middle = (frames - 1) // 2
    firsts = _frames_at(tail, middle)
    if not firsts:
        raise NoHead("its response to a single bin is not a windowed sinusoid", Progress.RESPONSE)

    reason = NoHead("its frames do not follow one another at a fixed hop", Progress.FRAMES)
    seconds = _frames_at(tail, middle + 1)
    for first, second in ((a, b) for a in firsts for b in seconds):
        hop = second.origin - first.origin
        same_sign = first.profile.sum() * second.profile.sum() > 0
        if second.n_fft != first.n_fft or not 0 < hop <= first.n_fft or bins > first.n_fft or not same_sign:
            continue
        if tail.can_grow and frames < 4 * -(-first.n_fft // hop) + 3:
            raise TooShort
        if found := _fit_envelopes(tail, first, middle, hop):
            return found
        reason = NoHead(
            f"it looks like an iSTFT (n_fft {first.n_fft}, hop {hop}), but no window and envelope reproduce it",
            Progress.ENVELOPE,
        )
    raise reason


def _frames_at(tail: Tail, frame: int) -> list[_Frame]:
    """Where the frame may start. Half a period later fits too, with the sign turned, so positive is first."""
    analytic = tail.impulse(frame, 1, 1) - 1j * tail.impulse(frame, 1, 1j)
    slope = float(np.angle(np.vdot(analytic[:-1], analytic[1:])))
    n_fft = round(2 * np.pi / abs(slope)) if abs(slope) > 1e-5 else 0
    if n_fft < _SMALLEST_FFT:
        return []
    time = np.arange(len(analytic))
    still = (analytic.conj() if slope < 0 else analytic) * np.exp(-2j * np.pi * time / n_fft)
    if abs(np.sum(still**2)) < _COHERENT * np.vdot(still, still).real:
        return []

    support = np.flatnonzero(np.abs(still) > 1e-5 * np.abs(still).max())
    phase_origin = -np.angle(np.sum(still**2)) / 2 * n_fft / (2 * np.pi)
    found = []
    for half in range(2 * support[-1] // n_fft - 4, 2 * support[0] // n_fft + 3):
        exact = phase_origin + half * n_fft / 2
        origin = round(exact)
        if abs(exact - origin) < 0.2 and origin <= support[0] and support[-1] < origin + n_fft:
            found.append(_Frame(n_fft, slope < 0, origin, (still * np.exp(2j * np.pi * origin / n_fft)).real))
    return sorted(found, key=lambda each: bool(each.profile.sum() < 0))


def _fit_envelopes(tail: Tail, frame: _Frame, index: int, hop: int) -> list[Fit]:
    rng = np.random.default_rng(0)
    draws = [
        rng.normal(size=(*tail.shape, 2)).astype(np.float16) @ [1, 1j]
        for _ in range(-(-_RANDOM_ROWS // tail.shape[0]))
    ]
    responses = np.concatenate([tail.respond(draw) for draw in draws])
    spectra = np.concatenate(draws).conj() if frame.conjugate else np.concatenate(draws)

    start = index * hop - frame.origin
    end = (tail.shape[1] - 1) * hop + frame.n_fft - start - responses.shape[1]
    base = {
        "n_fft": frame.n_fft,
        "hop_length": hop,
        "trim": [start, end],
        "bin_gains": _bin_gains(tail, frame, index),
    }
    guarded = bool(np.isfinite(responses).all())
    found = []
    for window, kind in _windows(tail, frame, hop):
        envelope = {"kind": kind, "guarded": guarded, "head": [], "tail": []}
        fields = base | {"window": window, "gain": 1.0, "envelope": envelope}
        if fitted := _fit_gain(tail, fields, _finite(synthesize(fields, spectra)), _finite(responses)):
            found.append(Fit(fitted, frame.conjugate))
    return sorted(found, key=lambda fit: len(fit.fields["envelope"]["head"] + fit.fields["envelope"]["tail"]))


def _fit_gain(tail: Tail, fields: dict[str, Any], model: Array, actual: Array) -> dict[str, Any] | None:
    """Adds the gain, and factors for the samples at either edge that the envelope does not explain."""
    model_power, actual_power = np.sum(model**2, axis=0), np.sum(actual**2, axis=0)
    live, heard = model_power > 0, actual_power > 0
    if not (live & heard).any():
        return None
    factors = np.sum(model * actual, axis=0) / np.where(live, model_power, 1)
    # Each sample counts alike, since an envelope near zero makes the edges enormous.
    error = np.mean(np.sum((actual - model * factors) ** 2, axis=0)[heard] / actual_power[heard])
    if error > 10 ** (-tail.min_snr / 10):
        return None

    gain = float(np.median(factors[live & heard]))
    factors = np.where(live, factors / gain, 1)
    odd = np.flatnonzero(np.abs(factors - 1) > max(30 * np.sqrt(error), 2e-6))
    samples = len(factors)
    head, tail_start = (
        max(odd[odd < samples // 2], default=-1) + 1,
        min(odd[odd >= samples // 2], default=samples),
    )
    if odd.size and not tail.fixed_length and tail_start - head < fields["n_fft"]:
        return None
    edges = {"head": _listed(factors[:head]), "tail": _listed(factors[tail_start:])}
    return fields | {
        "window": _listed(fields["window"]),
        "gain": _tidy(gain),
        "envelope": fields["envelope"] | edges,
    }


def _windows(tail: Tail, frame: _Frame, hop: int) -> Iterator[tuple[Array, str]]:
    """The graph's own constants come first, since they are exact. Then what the response implies."""
    n_fft = frame.n_fft
    stored = {}
    for constant in sorted(tail.constants, key=lambda array: array.size):
        for axis in np.flatnonzero(np.array(constant.shape) == n_fft):
            row = np.moveaxis(constant, axis, -1).reshape(-1, n_fft)[0].astype(np.float64)
            if row.any() and np.isfinite(row).all():
                stored[row.tobytes()] = _to_unit_peak(row)
    for window in (*stored.values(), np.ones(n_fft)):
        yield from ((window, kind) for kind in ("window_square", "none", "window"))

    if frame.origin >= 0 and len(seen := frame.profile[frame.origin : frame.origin + n_fft]) == n_fft:
        # In the middle the response is w / sum(w^2) over the overlap, and that map is its own inverse.
        overlap = np.pad(seen**2, (0, -n_fft % hop)).reshape(-1, hop).sum(axis=0)[np.arange(n_fft) % hop]
        yield _to_unit_peak(seen / np.where(overlap > 0, overlap, 1)), "window_square"
        yield from ((_to_unit_peak(seen), kind) for kind in ("none", "window"))


def _bin_gains(tail: Tail, frame: _Frame, index: int) -> list[float] | None:
    """Each bin's weight against an inverse real FFT's. Hand-made bases often forget to double the inner ones."""
    bins, n_fft = tail.shape[2], frame.n_fft
    angle = 2 * np.pi * (np.arange(len(frame.profile)) - frame.origin) / n_fft

    def gain(k: int) -> float:
        expected = frame.profile * np.cos(k * angle)
        if bins <= n_fft // 2 + 1 and 2 * k % n_fft == 0:
            expected = expected / 2
        measured = float(expected @ tail.impulse(index, k, 1) / (expected @ expected))
        return (
            round(measured, 1)
            if abs(measured - round(measured, 1)) < 10 ** (-tail.min_snr / 20)
            else _tidy(measured)
        )

    inner_are_plain = all(gain(k) == 1 for k in {2, bins // 2, bins - 2} if 0 < k < bins - 1)
    gains = [1.0 if inner_are_plain and 0 < k < bins - 1 else gain(k) for k in range(bins)]
    return None if set(gains) == {1} else gains


def _to_unit_peak(window: Array) -> Array:
    peak = window[np.abs(window).argmax()]
    return np.asarray(window if 0.8 < peak <= 1 else window / peak)


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0)


def _tidy(number: float) -> float:
    short = float(f"{number:.4g}")
    return short if abs(short - number) < 5e-7 * abs(number) else float(f"{number:.9g}")


def _listed(array: Array) -> list[float]:
    return [float(f"{number:.9g}") for number in array]
