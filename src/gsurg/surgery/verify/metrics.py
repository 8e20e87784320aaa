"""Measures how far one set of values is from another."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from gsurg.surgery.graph.ports import HUGE

ROUNDING_SNR = 80.0
"""float32 holds about 140 dB, and a deep model loses up to 40 of them to rounding. No one hears this much error."""
HALF_ROUNDING_SNR = 50.0
"""float16 holds about 70 dB, and bfloat16 about 55."""
HEAVY_LOSS_SNR = 15.0
"""Under this, the error is a fifth of the signal and likely to be heard."""
EXACT_SNR = 300.0
"""Stands for "no difference", since JSON has no infinity."""
_PART_ALLOWANCE = 20.0
"""How many dB under the whole output's limit its worst element, or one quiet channel, may lie."""
_SILENT = 1e-4
"""An output with less than this share of its usual power counts as silence."""
_MASK_SIZE, _MASK_GAP = 9e3, 30.0
"""Masks are -1e4 or beyond. Numbers of that size are masks if all others are at least this many times smaller."""
_KERNEL_ERROR = 4e-7
"""The absolute error of a runtime's sigmoid, tanh and erf, which a tiny result inherits whole."""
_EMPTY_CHANNEL = 1e-7
"""A channel under this share of the peak holds only the leakage of the others, as the DC bin's sine part does."""
_FEW_CHANNELS, _FEWEST_IN_CHANNEL = 256, 4
"""A long axis counts as channels only if each has several elements, since single ones cross zero by chance."""
_LEVEL_DB, _LEVEL_SCATTER = 3.0, 3
"""A change of level that a listener notices, and how much more than one draw of rounding another may change it."""
_PIECE = 1 << 15  # elements that stay in the processor's cache
_FRAME, _HOP = 512, 128
_LOUDEST_AUDIO = 2.0

Mismatch = Literal["kind", "shape", "whole numbers", "non-finite"]


@dataclass(frozen=True)
class Comparison:
    value: str
    sample: str
    snr: float = EXACT_SNR
    peak_snr: float = EXACT_SNR
    """The largest magnitude over the largest error, which shows one wrong element among very many."""
    max_error: float = 0.0
    mean_error: float = 0.0
    cosine: float = 1.0
    non_finite: int = 0
    problem: str | None = None
    """Describes a difference that no figure expresses, such as another shape."""
    mismatch: Mismatch | None = None
    """The kind of that difference."""
    quiet_channel: str | None = None
    """Describes a channel that is wrong, although louder ones keep the figures up."""
    rounding: float = ROUNDING_SNR
    """The SNR that counts as rounding for this value's type."""
    gain: float = 0.0
    """How many dB louder the result is than the reference."""

    def holds(self, min_snr: float | None = None) -> bool:
        """Tell whether it is within rounding, or else within the given budget."""
        if min_snr is not None and self.snr >= min_snr and not self.problem:
            return True
        is_near = self.snr >= self.rounding and self.peak_snr >= self.rounding - _PART_ALLOWANCE
        return is_near and not self.quiet_channel

    def keeps_level(self, by_rounding: float = 0.0) -> bool:
        """Tell whether it is about as loud as the reference, given a gain that rounding alone was seen to cause.

        Where rounding scrambles a phase, even silence has an SNR as good as a right result's.
        """
        is_steady = abs(by_rounding) < 2 * _LEVEL_DB
        return not is_steady or abs(self.gain) <= _LEVEL_DB + _LEVEL_SCATTER * abs(by_rounding)

    def describe(self) -> str:
        return (
            self.problem or self.quiet_channel or f"SNR {self.snr:.1f} dB, largest error {self.max_error:.3g}"
        )

    def to_json(self) -> dict[str, Any]:
        return {
            key: value for key, value in asdict(self).items() if key not in ("rounding", "mismatch", "gain")
        }


def worst(comparisons: Iterable[Comparison]) -> Comparison | None:
    return min(comparisons, key=lambda each: (each.holds(), each.snr), default=None)


def compare_runs(
    labels: Sequence[str], references: Sequence[Mapping[str, Any]], results: Sequence[Mapping[str, Any]]
) -> list[list[Comparison]]:
    """Compare each value on each sample."""
    usual = usual_powers(references)
    return [
        [compare(name, label, reference[name], result.get(name), usual[name]) for name in reference]
        for label, reference, result in zip(labels, references, results, strict=True)
    ]


def compare_outputs(
    label: str, reference: Mapping[str, Any], result: Mapping[str, Any], usual: Mapping[str, float]
) -> list[Comparison]:
    """Compare each output of one sample, as a whole and channel by channel."""
    found = []
    for name, expected in reference.items():
        whole = compare(name, label, expected, result.get(name), usual.get(name, 0.0))
        is_close = whole.max_error and whole.holds() and whole.rounding == ROUNDING_SNR
        if (
            is_close
            and isinstance(expected, np.ndarray)
            and _power(expected) >= _SILENT * usual.get(name, 0.0)
        ):
            whole = replace(whole, quiet_channel=quiet_channel(expected, result[name]))
        found.append(whole)
    return found


def compare(name: str, sample: str, reference: Any, result: Any, usual_power: float = 0.0) -> Comparison:
    same = Comparison(name, sample)

    def differs(mismatch: Mismatch, problem: str) -> Comparison:
        return replace(
            same, snr=-EXACT_SNR, peak_snr=-EXACT_SNR, cosine=0.0, problem=problem, mismatch=mismatch
        )

    if reference is None or result is None:
        return same if reference is result else differs("kind", "it is missing")
    if isinstance(reference, list):
        if not isinstance(result, list) or len(result) != len(reference):
            return differs("shape", "the sequence has another length")
        return worst(compare(name, sample, *pair) for pair in zip(reference, result, strict=True)) or same
    reference, result = np.asarray(reference), np.asarray(result)
    if reference.shape != result.shape:
        return differs("shape", f"its shape is {list(result.shape)}, not {list(reference.shape)}")
    if reference.dtype.kind not in "OU" and reference.dtype != result.dtype:
        return differs("kind", f"its type is {result.dtype}, not {reference.dtype}")
    if np.array_equal(reference, result):
        return same
    if reference.dtype == np.int16 and np.abs(reference.astype(int) - result).max() == 1:
        # PCM: rounding may tip a sample into the next step.
        return replace(_Sums(reference, result).comparison(same, usual_power), rounding=-EXACT_SNR)
    if reference.dtype.kind in "biuOU":
        count = np.count_nonzero(reference != result)
        return differs("whole numbers", f"{count} of its {reference.size} elements differ")

    sums = _Sums(reference, result)
    rounding = HALF_ROUNDING_SNR if reference.dtype.itemsize <= 2 else ROUNDING_SNR
    same = replace(same, non_finite=sums.non_finite, rounding=rounding)
    if sums.wrong:
        return differs(
            "non-finite",
            f"{sums.wrong} of its {reference.size} elements are infinite, NaN or huge on one side only",
        )
    if sums.peak >= _MASK_SIZE and (masks := _masks(reference)) is not None:
        of_masks = _Sums(reference[masks], result[masks]).comparison(same, 0.0)
        of_rest = _Sums(reference[~masks], result[~masks]).comparison(same, usual_power)
        return of_rest if of_masks.holds() or of_rest.snr < of_masks.snr else of_masks
    return sums.comparison(same, usual_power)


def quiet_channel(reference: Any, result: Any, allowed: Any = None) -> str | None:
    """Describe a slice along any axis that is wrong for its own size. Each element may be off by `allowed`."""
    with np.errstate(all="ignore"):
        masks = _masks(reference)
        counted = np.abs(reference) < HUGE if masks is None else ~masks
        signal, error = np.where(counted, reference, 0), np.where(counted, result - reference, 0)
    peak = float(np.abs(signal).max(initial=0))
    least_error = _KERNEL_ERROR * min(peak, 1.0)
    if np.abs(error).max(initial=0) <= least_error:
        return None
    for axis, channels in enumerate(signal.shape):
        if channels < 2 or (channels > _FEW_CHANNELS and signal.size < _FEWEST_IN_CHANNEL * channels):
            continue
        powers, errors = _channel_powers(signal, axis), _channel_powers(error, axis)
        limits = np.maximum(powers * 10 ** ((_PART_ALLOWANCE - ROUNDING_SNR) / 10), least_error**2)
        if allowed is not None:
            limits = np.maximum(limits, _channel_powers(allowed, axis))
        for index in np.flatnonzero((errors > limits) & (powers > (_EMPTY_CHANNEL * peak) ** 2))[:1]:
            return f"channel {index} of axis {axis} is at {decibels(powers[index], errors[index]):.1f} dB"
    return None


def _channel_powers(array: Any, axis: int) -> Any:
    folded = array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
    return np.einsum("ijk,ijk->j", folded, folded, dtype=np.float64) * (array.shape[axis] / array.size)


def _masks(array: Any) -> Any:
    """Mark the elements that stand far above all the others, or return None if there is no such gap."""
    with np.errstate(all="ignore"):
        sizes = np.abs(array).astype(np.float32, copy=False)
    small = sizes < _MASK_SIZE
    if small.all() or not small.any():
        return None
    return ~small if np.nan_to_num(sizes[~small], nan=HUGE).min() >= _MASK_GAP * sizes[small].max() else None


class _Sums:
    """All that the figures need from two arrays, gathered in one sweep."""

    def __init__(self, reference: Any, result: Any) -> None:
        self.wrong = self.non_finite = self._count = 0
        self.peak = self._max_error = self._total_error = 0.0
        self._products = np.zeros(4)
        with np.errstate(all="ignore"):
            for expected, got in zip(_pieces(reference), _pieces(result), strict=True):
                self._add(expected, got)

    def _add(self, expected: Any, got: Any) -> None:
        peak = np.abs(expected).max()
        if not (peak < HUGE and np.abs(got).max() < HUGE):
            # Masks of -1e38 would overflow the sums, so they are matched like infinities.
            ordinary = np.abs(expected) < HUGE
            extremes_agree = np.isclose(got[~ordinary], expected[~ordinary], rtol=1e-3, equal_nan=True)
            self.non_finite += int(np.count_nonzero(~np.isfinite(got)))
            expected, got = expected[ordinary], got[ordinary]
            self.wrong += int(
                np.count_nonzero(~extremes_agree) + np.count_nonzero(~(np.abs(got) < 10 * HUGE))
            )
            peak = np.abs(expected).max(initial=0)
        error = np.abs(expected - got)
        self._count += len(error)
        self.peak, self._max_error = max(self.peak, peak), max(self._max_error, error.max(initial=0))
        self._total_error += error.sum()
        self._products += [_dot(expected, expected), _dot(got, got), _dot(expected, got), _dot(error, error)]

    def comparison(self, base: Comparison, usual_power: float) -> Comparison:
        if not self._max_error:
            return base
        expected, got, both, error = self._products.tolist()
        silence, norms = _SILENT * usual_power, math.sqrt(expected) * math.sqrt(got)
        return replace(
            base,
            snr=decibels(max(expected / self._count, silence), error / self._count),
            peak_snr=decibels(max(self.peak**2, silence), self._max_error**2),
            max_error=float(self._max_error),
            mean_error=float(self._total_error / self._count),
            cosine=both / norms if norms else 0.0,
            gain=decibels(got, expected),
        )


def _pieces(array: Any) -> Iterator[Any]:
    flat = array.reshape(-1)
    return (flat[start : start + _PIECE].astype(np.float64) for start in range(0, len(flat), _PIECE))


def _dot(first: Any, second: Any) -> float:
    """Avoid BLAS, whose threads would spin beside the runtime's."""
    return float(np.einsum("i,i", first, second))


def decibels(signal_power: float, error_power: float) -> float:
    if error_power == 0 or signal_power == 0:
        return EXACT_SNR if error_power == 0 else -EXACT_SNR
    return max(min(10 * (math.log10(signal_power) - math.log10(error_power)), EXACT_SNR), -EXACT_SNR)


def usual_powers(runs: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Take each value's lower median power over samples, so that one loud sample does not excuse the others."""
    usual = {}
    for name in dict.fromkeys(name for run in runs for name in run):
        arrays = (run[name] for run in runs if isinstance(run.get(name), np.ndarray))
        powers = sorted(_power(each) for each in arrays if each.dtype.kind == "f")
        usual[name] = powers[(len(powers) - 1) // 2] if powers else 0.0
    return usual


def _power(array: Any) -> float:
    """Compute the mean square, leaving masks out."""
    limit, energy, count = min(HUGE, float(np.finfo(array.dtype).max)), 0.0, 0
    if array.size and not -_MASK_SIZE < array.min() <= array.max() < _MASK_SIZE and _masks(array) is not None:
        limit = _MASK_SIZE
    for piece in _pieces(array):
        ordinary = piece if np.abs(piece).max() < limit else piece[np.abs(piece) < limit]
        energy, count = energy + _dot(ordinary, ordinary), count + len(ordinary)
    return energy / max(count, 1)


def heavy_losses(runs: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> dict[str, float]:
    """Find the outputs under HEAVY_LOSS_SNR on some pair of reference and result. For audio, its spectrogram counts."""
    lowest: dict[str, float] = {}
    for name, power in usual_powers([reference for reference, _ in runs]).items():
        pairs = [(reference[name], result.get(name)) for reference, result in runs if name in reference]
        is_audio = may_be_audio([expected for expected, _ in pairs])
        for expected, got in pairs:
            found, least = compare(name, "", expected, got, power), lowest.get(name, HEAVY_LOSS_SNR)
            spectral = spectrogram_snr(expected, got) if is_audio and found.snr < least else None
            if not found.problem and (snr := max(found.snr, spectral or -EXACT_SNR)) < least:
                lowest[name] = snr
    return lowest


def may_be_audio(values: Sequence[Any]) -> bool:
    """Guess from one output on every sample. Logits have a long last axis too, but one that never changes."""
    if not all(isinstance(each, np.ndarray) and each.ndim and each.dtype.kind == "f" for each in values):
        return False
    return len({each.shape[-1] for each in values}) > 1 or all(
        math.prod(each.shape[1:-1]) <= 2 and not (np.abs(each) > _LOUDEST_AUDIO).any() for each in values
    )


def spectrogram_snr(reference: Any, result: Any) -> float | None:
    """Compare magnitudes alone, which a drifting phase leaves in place. Return None unless both look like audio."""
    spectra = []
    for wave in (reference, result):
        is_audio = isinstance(wave, np.ndarray) and wave.dtype.kind == "f" and 1 <= np.squeeze(wave).ndim <= 2
        if not is_audio or wave.shape[-1] < 4 * _FRAME or wave.shape != reference.shape:
            return None
        frames = np.lib.stride_tricks.sliding_window_view(
            np.nan_to_num(wave.astype(np.float64), posinf=0, neginf=0), _FRAME, axis=-1
        )
        spectra.append(np.abs(np.fft.rfft(frames[..., ::_HOP, :] * np.hanning(_FRAME))))
    return decibels(float(np.sum(spectra[0] ** 2)), float(np.sum((spectra[0] - spectra[1]) ** 2)))
