"""Measures a loss as a listener notices it. A waveform's SNR says nothing once a phase or a duration has moved."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.verify.metrics import may_be_audio

_FRAME, _HOP, _BANDS = 1024, 256, 80
_NOMINAL_RATE = 22_050
"""A graph does not say its sample rate, which only places the bands."""
_FLOOR = 1e-6
"""Power this far under the original's peak, 60 dB, is taken to be inaudible."""
_PAUSE = 1e-4
"""A frame this far under the original's loudest, 40 dB, is a pause."""
_SUMS_TO_ONE = 1e-2  # loose enough for a softmax in half precision

_WORDS = {
    "mel_gap": "mel gap {:.2f} dB",
    "moved": "{:.1%} of durations moved",
    "pause_noise": "noise in pauses {:+.1f} dB",
    "flipped": "{:.2%} of decisions flipped",
}
_NEEDS = {
    "mel_gap": "an output that is audio, of 2,048 samples or more",
    "moved": "a model that rounds durations",
    "flipped": "an output that holds probabilities",
}
LIMIT_KEYS = tuple(f"max_{name}" for name in _WORDS)


@dataclass(frozen=True)
class Heard:
    """The listener's figures, or limits on them. None is a figure that does not apply, or no limit."""

    mel_gap: float | None = None
    """The mean distance between log-mel spectrograms, in dB."""
    moved: float | None = None
    """The share of durations that are rounded otherwise."""
    pause_noise: float | None = None
    """How many dB louder the original's pauses have become."""
    flipped: float | None = None
    """The share of decisions that fall otherwise."""
    waves: tuple[str, ...] = ()
    probabilities: tuple[str, ...] = ()
    """Like `waves`, the outputs that the figures are of."""
    left_out: int = 0
    """How often one of those had another shape, and so is not in the figures."""

    @classmethod
    def of(cls, figures: Mapping[str, Any]) -> Self:
        return cls(**figures)

    @classmethod
    def limits(cls, options: Mapping[str, Any]) -> Self:
        """Take the limits from options such as `max_mel_gap`. Raises InputError."""
        given = {name: options.get(f"max_{name}") for name in _WORDS}
        for name, limit in given.items():
            if limit is not None and name in ("moved", "flipped") and not 0 <= limit < 1:
                raise InputError(f"max_{name}={limit:g} is no share. Give 0.02 for 2%.")
            if limit is not None and name in ("mel_gap", "pause_noise") and not 0 < limit < np.inf:
                raise InputError(
                    f"max_{name}={limit:g} is no usable limit. Give decibels above 0, such as 1."
                )
        return cls.of(given)

    def __bool__(self) -> bool:
        return bool(self.figures())

    def __str__(self) -> str:
        return ", ".join(_WORDS[name].format(each) for name, each in self.figures().items())

    def figures(self) -> dict[str, float]:
        return {name: each for name in _WORDS if (each := getattr(self, name)) is not None}

    def over(self, limits: "Heard") -> list[str]:
        """Describe each figure that is over its limit, and each limit that has no figure."""
        found, problems = self.figures(), []
        for name, limit in limits.figures().items():
            if name in found and not found[name] <= limit:
                problems.append(f"{_WORDS[name].format(found[name])}, over max_{name}={limit:.3g}")
        if limits and self.left_out:
            return [*problems, "an output has another shape, and not because a duration moved"]
        return problems + self.lacking(limits)

    def lacking(self, limits: "Heard") -> list[str]:
        """Describe each limit that has no figure. Audio that has no pauses has no noise in them."""
        found = self.figures()
        return [
            f"max_{name} needs {_NEEDS[needed]}"
            for name in limits.figures()
            if (needed := "mel_gap" if name == "pause_noise" else name) not in found
        ]

    def times(self, factor: float) -> "Heard":
        return Heard.of({name: each * factor for name, each in self.figures().items()})

    def plus(self, earlier: "Heard") -> "Heard":
        """Widen these limits by what was lost earlier."""
        lost = earlier.figures()
        return Heard.of({name: each + max(lost.get(name, 0), 0) for name, each in self.figures().items()})


NO_LIMITS = Heard()
USUAL_LIMITS = Heard(mel_gap=0.7, moved=0.02, pause_noise=3.0, flipped=0.005)


class Hearing:
    """Knows which outputs are audio and which are probabilities, from the original's outputs on all samples."""

    def __init__(self, runs: Sequence[Arrays]) -> None:
        names = dict.fromkeys(name for run in runs for name in run)
        columns = {name: [run[name] for run in runs if name in run] for name in names}
        floats = {name: each for name, each in columns.items() if all(map(_is_float, each))}
        self.outputs = list(names)
        self._deciders = {name: found for name, each in floats.items() if (found := _decider(each))}
        self.probabilities = list(self._deciders)
        self.waves = [
            name
            for name, each in floats.items()
            if name not in self._deciders and may_be_audio(each) and any(map(_is_wave, each))
        ]

    def __bool__(self) -> bool:
        return bool(self.waves or self.probabilities)

    def compare(self, pairs: Sequence[tuple[Arrays, Arrays]], moved: float | None = None) -> Heard:
        """Pool all pairs of original and result, and give the worst output's figures."""
        gaps, noises, flips = [], [], []
        for name in self.waves:
            bands = [_mel_powers(*pair) for pair in _comparable(pairs, name) if _is_wave(pair[0])]
            gaps += _mean(np.abs(10 * np.log10(new / old)) for old, new in bands)
            noises += _mean(_pause_rise(old, new) for old, new in bands)
        for name, decide in self._deciders.items():
            flips += _mean(decide(old) != decide(new) for old, new in _comparable(pairs, name))
        names = (*self.waves, *self.probabilities)
        left_out = sum(
            name in old and np.shape(new.get(name, ())) != old[name].shape
            for old, new in pairs
            for name in names
        )
        return Heard(
            max(gaps, default=None),
            moved,
            max(noises, default=None),
            max(flips, default=None),
            tuple(self.waves),
            tuple(self.probabilities),
            left_out,
        )


def share_moved(pairs: Iterable[tuple[Any, Any]]) -> float | None:
    """Count the share of durations that differ, over pairs of the original's and the result's.

    One that is not finite spoils its whole sentence.
    """
    return next(iter(_mean((old != new) | ~np.isfinite(new).all() for old, new in pairs)), None)


def _comparable(pairs: Sequence[tuple[Arrays, Arrays]], name: str) -> Iterator[tuple[Any, Any]]:
    for original, result in pairs:
        if name in original and np.shape(result.get(name, ())) == original[name].shape:
            yield original[name], result[name]


def _mean(arrays: Iterable[Any]) -> list[float]:
    """Return the mean of all elements, as a list that is empty if there are none."""
    flat = np.concatenate([np.empty(0), *map(np.ravel, arrays)])
    return [float(flat.mean())] if flat.size else []


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _is_wave(value: Any) -> bool:
    is_long = value.ndim and value.shape[-1] >= 2 * _FRAME
    return bool(is_long and np.squeeze(value).ndim <= 2 and np.isfinite(value).all() and value.any())


def _decider(values: Sequence[Any]) -> Any:
    """Return the function that turns this output into decisions, or None unless it holds probabilities."""
    values = [each for each in values if each.size]
    if not any(each.any() for each in values):
        return None
    is_logarithm = all(each.max() <= 0 for each in values)
    chances = [np.exp(each) for each in values] if is_logarithm else values
    if not all(0 <= each.min() <= each.max() <= 1 for each in chances):
        return None
    for axis in (-1, 1):
        has_classes = all(each.ndim > max(axis, 0) and each.shape[axis] > 1 for each in chances)
        if has_classes and all(
            np.allclose(each.sum(axis, np.float64), 1, atol=_SUMS_TO_ONE) for each in chances
        ):
            return lambda each: each.argmax(axis)
    return None if is_logarithm else lambda each: each > 0.5


def _mel_powers(original: Any, result: Any) -> tuple[Any, Any]:
    """Compute both mel spectrograms as `[frames, bands]`, raised to the floor under the original's peak."""
    powers = []
    for wave in (original, result):
        wave = np.nan_to_num(wave.astype(np.float64), nan=1e9, posinf=1e9, neginf=-1e9)
        frames = np.lib.stride_tricks.sliding_window_view(wave, _FRAME, axis=-1)[..., ::_HOP, :]
        spectra = np.abs(np.fft.rfft(frames.reshape(-1, _FRAME) * np.hanning(_FRAME))) ** 2
        powers.append(np.einsum("tf,bf->tb", spectra, _filters()))
    floor = max(_FLOOR * powers[0].max(), np.finfo(np.float64).tiny)
    return np.maximum(powers[0], floor), np.maximum(powers[1], floor)


def _pause_rise(original: Any, result: Any) -> Any:
    """Compute by how many dB the loudest band of each pause has risen."""
    old, new = original.max(axis=1), result.max(axis=1)
    pauses = old < _PAUSE * old.max()
    return 10 * np.log10(new[pauses] / old[pauses])


@cache
def _filters() -> Any:
    """Make triangular filters that are evenly spaced on the HTK mel scale."""
    edges = 700 * (np.geomspace(1, 1 + _NOMINAL_RATE / 2 / 700, _BANDS + 2) - 1)
    hertz = np.fft.rfftfreq(_FRAME, 1 / _NOMINAL_RATE)
    return np.stack([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(_BANDS)])
