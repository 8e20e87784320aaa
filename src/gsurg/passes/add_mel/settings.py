"""The front end's settings, and the window and filters that follow from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gsurg.host.formula import Array
from gsurg.passes._shared.spectral import dft
from gsurg.surgery.errors import InputError

_WHISPER: dict[str, Any] = {
    "hop_length": 160,
    "mel_scale": "slaney",
    "norm": "slaney",
    "log": "db",
    "top_db": 80.0,
    "is_whisper": True,
}
_WINDOWS: dict[str, Callable[[int], Array]] = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "rectangular": np.ones,
}
_LARGEST_FFT = 1 << 14  # the dense kernel grows with its square, and is already 1 GB here
# Slaney's scale is linear up to its knee, and logarithmic above.
_SLANEY_KNEE_HZ, _SLANEY_KNEE_MELS, _SLANEY_MELS_A_LOG = 1000.0, 15.0, 27 / math.log(6.4)


@dataclass(frozen=True)
class MelSettings:
    """A mel front end. The defaults are those of torchaudio's MelSpectrogram, and a size of 0 is filled in by `of`."""

    n_mels: int
    sample_rate: int = 16000
    n_fft: int = 400
    win_length: int = 0
    hop_length: int = 0
    window: str = "hann"
    center: bool = True
    power: float = 2.0
    f_min: float = 0.0
    f_max: float = 0.0
    mel_scale: str = "htk"
    norm: str = "none"
    log: str = "none"
    floor: float = 1e-10
    top_db: float | None = None
    top_db_over: str = "clip"
    is_whisper: bool = False

    @classmethod
    def of(cls, preset: str | None, n_mels: int, given: dict[str, Any]) -> "MelSettings":
        if preset is None and given["sample_rate"] is None:
            raise InputError("add-mel needs the audio's rate, as in sample_rate=16000, or preset=whisper.")
        chosen = {key: value for key, value in given.items() if value is not None}
        settings = replace(cls(n_mels), **((_WHISPER if preset else {}) | chosen))
        win_length = settings.win_length or settings.n_fft
        settings = replace(
            settings,
            win_length=win_length,
            hop_length=settings.hop_length or win_length // 2,
            f_max=settings.f_max or settings.sample_rate / 2,
        )
        if (rule := settings._broken_rule()) is not None:
            raise InputError(f"add-mel: {rule}.")
        return settings

    def _broken_rule(self) -> str | None:
        if not 2 <= self.win_length <= self.n_fft <= _LARGEST_FFT:
            return f"win_length must be from 2 to n_fft, and n_fft at most {_LARGEST_FFT}"
        if not (self.hop_length > 0 and self.power > 0 and self.floor > 0):
            return "hop_length, power and floor must be positive"
        if not 0 <= self.f_min < self.f_max <= self.sample_rate / 2:
            return "f_min and f_max must rise from 0 to half the rate"
        return None if self.top_db is None or self.log == "db" else "top_db needs log=db"

    def full_window(self) -> Array:
        """Make the periodic window, centred in the frame."""
        return dft.centred(_WINDOWS[self.window](self.win_length + 1)[:-1], self.n_fft)

    def filters(self) -> Array:
        """Make the [mels, bins] bank of triangles that are evenly spaced on the mel scale."""
        mels = np.linspace(self._to_mels(self.f_min), self._to_mels(self.f_max), self.n_mels + 2)
        corners, bins = self._to_hertz(mels), np.linspace(0, self.sample_rate // 2, self.n_fft // 2 + 1)
        triangles = np.stack([np.interp(bins, corners[m : m + 3], [0, 1, 0]) for m in range(self.n_mels)])
        return triangles * (2 / (corners[2:] - corners[:-2]))[:, None] if self.norm == "slaney" else triangles

    def log_scale(self) -> float:
        """Return the factor that turns a natural logarithm into the one that was asked for."""
        return {"log": 1.0, "log10": 1 / math.log(10), "db": 20 / self.power / math.log(10)}[self.log]

    def samples_for(self, frames: int) -> int:
        if self.is_whisper:  # which drops its last frame
            return frames * self.hop_length
        return (frames - 1) * self.hop_length + (self.n_fft % 2 if self.center else self.n_fft)

    def _to_mels(self, hertz: float) -> float:
        if self.mel_scale == "htk":
            return 2595 * math.log10(1 + hertz / 700)
        ratio = hertz / _SLANEY_KNEE_HZ
        if ratio < 1:
            return _SLANEY_KNEE_MELS * ratio
        return _SLANEY_KNEE_MELS + _SLANEY_MELS_A_LOG * math.log(ratio)

    def _to_hertz(self, mels: Array) -> Array:
        if self.mel_scale == "htk":
            return np.asarray(700 * (10 ** (mels / 2595) - 1))
        above = np.exp((mels - _SLANEY_KNEE_MELS) / _SLANEY_MELS_A_LOG)
        return _SLANEY_KNEE_HZ * np.where(mels < _SLANEY_KNEE_MELS, mels / _SLANEY_KNEE_MELS, above)
