"""Turns STFT and DFT into a convolution or a matrix product, which every runtime has."""

import numpy as np
from numpy.typing import NDArray

_OVERRIDE = "lower-stft:force=true overrides"
ARCTANGENT = (
    f"an arctangent reads it, and rounding at DC and Nyquist would flip the phase by 2 pi; {_OVERRIDE}"
)
_LARGEST_FAST, _LARGEST_UNEVEN = 1024, 4096


def too_slow(n_fft: int) -> str | None:
    """A dense basis costs n_fft squared. It wins for longer where the FFT has no power of two to work with."""
    if n_fft <= (_LARGEST_UNEVEN if n_fft & (n_fft - 1) else _LARGEST_FAST):
        return None
    return f"at n_fft {n_fft} a dense basis is slower than the FFT; {_OVERRIDE}"


def basis(n_fft: int, bins: int) -> NDArray[np.complex128]:
    """[n_fft, bins]. The angles are reduced exactly first, since large ones would lose digits."""
    turns = np.outer(np.arange(n_fft), np.arange(bins)) % n_fft / n_fft
    waves: NDArray[np.complex128] = np.exp(-2j * np.pi * turns)
    waves.imag[2 * turns % 1 == 0] = 0
    return waves
