"""The front end's settings, and the window and filters that follow from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gsurg.host.condition import emphasised
from gsurg.host.formula import Array
from gsurg.passes._shared.spectral import dft
from gsurg.surgery.errors import InputError

_PRESETS: dict[str, dict[str, Any]] = {
    "whisper": {
        "hop_length": 160,
        "mel_scale": "slaney",
        "norm": "slaney",
        "log": "db",
        "top_db": 80.0,
        "scale": 1 / 40,  # with the offset, this turns decibels into Whisper's (log10 + 4) / 4
        "offset": 1.0,
        "drops_last_frame": True,
    },
    "kaldi": {
        "window": "povey",
        "center": False,
        "f_min": 20.0,
        "remove_dc": True,
        "preemphasis": 0.97,
        "log": "log",
        "floor": float(np.finfo(np.float32).eps),
        "is_symmetric": True,
        "is_kaldi": True,
    },
    "nemo": {
        "mel_scale": "slaney",
        "norm": "slaney",
        "preemphasis": 0.97,
        "log": "log",
        "floor": 2.0**-24,
        "normalize": "deviation",
        "is_symmetric": True,
        "is_nemo": True,
    },
}
_FRAME_MS, _HOP_MS = 25, 10  # Kaldi's and NeMo's, at any rate
_INT16_RANGE = 32768
DEVIATION_EPSILON = 1e-5  # what NeMo adds to each band's standard deviation
_WINDOWS: dict[str, Callable[[int], Array]] = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "povey": lambda length: np.hanning(length) ** 0.85,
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
    remove_dc: bool = False
    preemphasis: float = 0.0
    normalize: str = "none"
    scale: float = 1.0
    offset: float = 0.0
    drops_last_frame: bool = False
    is_symmetric: bool = False
    """Whether the window is symmetric instead of periodic."""
    is_kaldi: bool = False
    """Kaldi scales audio to int16's range, removes DC and pre-emphasises frame by frame, pads each frame at its end,
    and makes its filters triangular on the mel scale instead of in hertz."""
    is_nemo: bool = False
    """NeMo pads with zeros, adds the floor instead of clamping to it, and leaves the last frame out of its norm."""

    @classmethod
    def of(cls, preset: str | None, n_mels: int, given: dict[str, Any]) -> "MelSettings":
        if preset is None and given["sample_rate"] is None:
            raise InputError("add-mel needs the audio's rate, as in sample_rate=16000, or a preset.")
        chosen = {key: value for key, value in given.items() if value is not None}
        settings = replace(cls(n_mels), **(_PRESETS.get(preset or "", {}) | chosen))
        if settings.is_kaldi or settings.is_nemo:
            frame = settings.win_length or settings.sample_rate * _FRAME_MS // 1000
            sizes: dict[str, Any] = {
                "win_length": frame,
                "n_fft": 1 << (frame - 1).bit_length(),
                "hop_length": settings.sample_rate * _HOP_MS // 1000,
            }
            settings = replace(settings, **(sizes | chosen))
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
        if not (self.sample_rate > 0 and self.n_mels > 0):
            return "sample_rate and n_mels must be positive"
        if not 2 <= self.win_length <= self.n_fft <= _LARGEST_FFT:
            return f"win_length must be from 2 to n_fft, and n_fft at most {_LARGEST_FFT}"
        if not (self.hop_length > 0 and self.power > 0 and self.floor > 0):
            return "hop_length, power and floor must be positive"
        if not 0 <= self.preemphasis <= 1:
            return "preemphasis must be from 0 to 1"
        if not 0 <= self.f_min < self.f_max <= self.sample_rate / 2:
            return "f_min and f_max must rise from 0 to half the rate"
        if self.top_db is not None and self.top_db < 0:
            return "top_db must not be negative"
        return None if self.top_db is None or self.log == "db" else "top_db needs log=db"

    def frame_window(self) -> Array:
        """Make the window that a frame is multiplied with. A frame has n_fft samples, or with Kaldi win_length."""
        window = _WINDOWS[self.window](self.win_length + (not self.is_symmetric))[: self.win_length]
        return _INT16_RANGE * window if self.is_kaldi else dft.centred(window, self.n_fft)

    def kernel(self) -> Array:
        """Make the [2 * bins, 1, frame] kernel of the STFT, with what Kaldi does to each frame folded in."""
        window = self.frame_window()
        kernel = dft.convolution_kernel(np.pad(window, (0, self.n_fft - len(window))))[..., : len(window)]
        if self.is_kaldi:
            kernel = kernel @ emphasised(np.eye(len(window)), self.remove_dc, self.preemphasis, "edge").T
        return kernel.astype(np.float32)

    def filters(self) -> Array:
        """Make the [mels, bins] bank of triangles that are evenly spaced on the mel scale."""
        mels = np.linspace(self._to_mels(self.f_min), self._to_mels(self.f_max), self.n_mels + 2)
        corners, bins = self._to_hertz(mels), np.linspace(0, self.sample_rate // 2, self.n_fft // 2 + 1)
        places, ends = (np.vectorize(self._to_mels)(bins), mels) if self.is_kaldi else (bins, corners)
        triangles = np.stack([np.interp(places, ends[m : m + 3], [0, 1, 0]) for m in range(self.n_mels)])
        return triangles * (2 / (corners[2:] - corners[:-2]))[:, None] if self.norm == "slaney" else triangles

    @property
    def edge(self) -> int:
        """The padding on either side of the audio."""
        return len(self.frame_window()) // 2 if self.center else 0

    @property
    def pad_mode(self) -> str:
        return "constant" if self.is_nemo else "reflect"

    def log_scale(self) -> float:
        """Return the factor that turns a natural logarithm into the one that was asked for."""
        return {"log": 1.0, "log10": 1 / math.log(10), "db": 20 / self.power / math.log(10)}[self.log]

    def samples_for(self, frames: int) -> int:
        """Count the fewest samples that give this many frames of features."""
        hops = frames if self.drops_last_frame else frames - 1
        return hops * self.hop_length + len(self.frame_window()) - 2 * self.edge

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
