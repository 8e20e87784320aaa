"""Measures how far one set of values is from another."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

ROUNDING_SNR = 80.0
HALF_ROUNDING_SNR = 50.0
EXACT_SNR = 300.0
"""Stands for "no difference", since JSON has no infinity."""
_PEAK_ALLOWANCE = 20.0
_QUIET = 1e-4
"""An output with less than this share of its usual power counts as silence."""
_MASKED = 1e30
_PIECE = 1 << 15
_FRAME, _HOP = 512, 128
_LOUDEST_AUDIO = 2.0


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
    """A difference that no figure expresses, such as another shape."""
    rounding: float = ROUNDING_SNR
    """The SNR that counts as rounding for this value's type."""

    def holds(self, min_snr: float | None = None) -> bool:
        """Whether it is within rounding, or else within the given budget."""
        if min_snr is not None and self.snr >= min_snr:
            return True
        return self.snr >= self.rounding and self.peak_snr >= self.rounding - _PEAK_ALLOWANCE

    def describe(self) -> str:
        return self.problem or f"SNR {self.snr:.1f} dB, largest error {self.max_error:.3g}"

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "rounding"}


def worst(comparisons: Iterable[Comparison]) -> Comparison | None:
    return min(comparisons, key=lambda comparison: comparison.snr, default=None)


def compare_runs(
    labels: Sequence[str], references: Sequence[Mapping[str, Any]], results: Sequence[Mapping[str, Any]]
) -> list[list[Comparison]]:
    """For each sample, a comparison of each value."""
    usual = {name: _usual_power([run[name] for run in references]) for name in references[0]}
    return [
        [compare(name, label, reference[name], result.get(name), usual[name]) for name in reference]
        for label, reference, result in zip(labels, references, results, strict=True)
    ]


def compare(name: str, sample: str, reference: Any, result: Any, usual_power: float = 0.0) -> Comparison:
    same = Comparison(name, sample)

    def differs(problem: str) -> Comparison:
        return replace(same, snr=-EXACT_SNR, peak_snr=-EXACT_SNR, cosine=0.0, problem=problem)

    if reference is None or result is None:
        return same if reference is result else differs("it is missing")
    if isinstance(reference, list):
        if not isinstance(result, list) or len(result) != len(reference):
            return differs("the sequence has another length")
        return worst(compare(name, sample, *pair) for pair in zip(reference, result, strict=True)) or same
    reference, result = np.asarray(reference), np.asarray(result)
    if reference.shape != result.shape:
        return differs(f"its shape is {list(result.shape)}, not {list(reference.shape)}")
    if reference.dtype.kind not in "OU" and reference.dtype != result.dtype:
        return differs(f"its type is {result.dtype}, not {reference.dtype}")
    if np.array_equal(reference, result):
        return same
    if reference.dtype == np.int16 and np.abs(reference.astype(int) - result).max() == 1:
        # PCM: rounding may tip a sample into the next step.
        return replace(_Sums(reference, result).comparison(same, usual_power), rounding=-EXACT_SNR)
    if reference.dtype.kind in "biuOU":
        return differs(f"{np.count_nonzero(reference != result)} of its {reference.size} elements differ")

    sums = _Sums(reference, result)
    same = replace(same, non_finite=sums.non_finite)
    if sums.wrong:
        return differs(
            f"{sums.wrong} of its {reference.size} elements are infinite, NaN or huge on one side only"
        )
    measured = sums.comparison(same, usual_power)
    return replace(measured, rounding=HALF_ROUNDING_SNR) if reference.dtype.itemsize <= 2 else measured


class _Sums:
    """All that the figures need from two arrays, gathered in one sweep."""

    def __init__(self, reference: Any, result: Any) -> None:
        self.wrong = self.non_finite = self._count = 0
        self._peak = self._max_error = self._total_error = 0.0
        self._products = np.zeros(4)
        with np.errstate(all="ignore"):
            for expected, got in zip(_pieces(reference), _pieces(result), strict=True):
                self._add(expected, got)

    def _add(self, expected: Any, got: Any) -> None:
        peak = np.abs(expected).max()
        if not (peak < _MASKED and np.abs(got).max() < _MASKED):
            # Masks of -1e38 would drown every real error, so they are matched like infinities.
            ordinary = np.abs(expected) < _MASKED
            extremes_agree = np.isclose(got[~ordinary], expected[~ordinary], rtol=1e-3, equal_nan=True)
            self.non_finite += int(np.count_nonzero(~np.isfinite(got)))
            expected, got = expected[ordinary], got[ordinary]
            self.wrong += int(
                np.count_nonzero(~extremes_agree) + np.count_nonzero(~(np.abs(got) < 10 * _MASKED))
            )
            peak = np.abs(expected).max(initial=0)
        error = np.abs(expected - got)
        self._count += len(error)
        self._peak, self._max_error = max(self._peak, peak), max(self._max_error, error.max(initial=0))
        self._total_error += error.sum()
        self._products += [_dot(expected, expected), _dot(got, got), _dot(expected, got), _dot(error, error)]

    def comparison(self, base: Comparison, usual_power: float) -> Comparison:
        if not self._max_error:
            return base
        expected, got, both, error = self._products.tolist()
        quiet, norms = _QUIET * usual_power, math.sqrt(expected) * math.sqrt(got)
        return replace(
            base,
            snr=decibels(max(expected / self._count, quiet), error / self._count),
            peak_snr=decibels(max(self._peak**2, quiet), self._max_error**2),
            max_error=float(self._max_error),
            mean_error=float(self._total_error / self._count),
            cosine=both / norms if norms else 0.0,
        )


def _pieces(array: Any) -> Iterator[Any]:
    """In float64, and small enough to stay in the processor's cache."""
    flat = array.reshape(-1)
    return (flat[start : start + _PIECE].astype(np.float64) for start in range(0, len(flat), _PIECE))


def _dot(first: Any, second: Any) -> float:
    """Not by BLAS, whose threads would spin beside the runtime's."""
    return float(np.einsum("i,i", first, second))


def decibels(signal_power: float, error_power: float) -> float:
    if error_power == 0 or signal_power == 0:
        return EXACT_SNR if error_power == 0 else -EXACT_SNR
    return max(min(10 * (math.log10(signal_power) - math.log10(error_power)), EXACT_SNR), -EXACT_SNR)


def _usual_power(values: Sequence[Any]) -> float:
    """The lower median over samples, so that one loud sample does not excuse the errors of the others."""
    powers = [_power(value) for value in values if isinstance(value, np.ndarray) and value.dtype.kind == "f"]
    return sorted(powers)[(len(powers) - 1) // 2] if powers else 0.0


def _power(array: Any) -> float:
    limit, energy, count = min(_MASKED, float(np.finfo(array.dtype).max)), 0.0, 0
    for piece in _pieces(array):
        ordinary = piece if np.abs(piece).max() < limit else piece[np.abs(piece) < limit]
        energy, count = energy + _dot(ordinary, ordinary), count + len(ordinary)
    return energy / max(count, 1)


def may_be_audio(values: Sequence[Any]) -> bool:
    """From one output on every sample. Logits have a long last axis too, but one that never changes."""
    if not all(isinstance(each, np.ndarray) and each.ndim and each.dtype.kind == "f" for each in values):
        return False
    return len({each.shape[-1] for each in values}) > 1 or all(
        math.prod(each.shape[1:-1]) <= 2 and not (np.abs(each) > _LOUDEST_AUDIO).any() for each in values
    )


def spectrogram_snr(reference: Any, result: Any) -> float | None:
    """Compares magnitudes alone, which a drifting phase leaves in place. None unless both look like audio."""
    spectra = []
    for wave in (reference, result):
        is_audio = isinstance(wave, np.ndarray) and wave.dtype.kind == "f" and 1 <= np.squeeze(wave).ndim <= 2
        if not is_audio or wave.shape[-1] < 4 * _FRAME or wave.shape != reference.shape:
            return None
        frames = np.lib.stride_tricks.sliding_window_view(np.nan_to_num(wave), _FRAME, axis=-1)[
            ..., ::_HOP, :
        ]
        spectra.append(np.abs(np.fft.rfft(frames * np.hanning(_FRAME))))
    return decibels(float(np.sum(spectra[0] ** 2)), float(np.sum((spectra[0] - spectra[1]) ** 2)))
