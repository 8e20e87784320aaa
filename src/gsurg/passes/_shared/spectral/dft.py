"""Fourier bases and windows, in NumPy."""

import numpy as np

from gsurg.host.formula import Array

# Above what float64 gives for sin(pi), and below any true sine of a transform that fits in memory.
_ZERO = 1e-14


def roots(rows: int, columns: int, n: int, sign: int) -> Array:
    """Compute `exp(sign * 2j * pi * row * column / n)`, with exact zeros, so that a real bin stays real."""
    angle = 2 * np.pi * np.arange(n) / n
    cos, sin = (np.where(np.abs(wave) < _ZERO, 0, wave) for wave in (np.cos(angle), sign * np.sin(angle)))
    return np.asarray((cos + 1j * sin)[np.outer(np.arange(rows), np.arange(columns)) % n])


def multiplicity(n: int) -> Array:
    """Count how often each bin of a one-sided spectrum occurs in the full spectrum."""
    return np.where(2 * np.arange(n // 2 + 1) % n == 0, 1.0, 2.0)


def analysis(window: Array, *, one_sided: bool = True) -> Array:
    """Compute the complex [bins, n_fft] kernel of an STFT with this window."""
    n_fft = len(window)
    return np.asarray(roots(n_fft // 2 + 1 if one_sided else n_fft, n_fft, n_fft, -1) * window)


def convolution_kernel(window: Array, *, one_sided: bool = True) -> Array:
    """Compute the real [2 * bins, 1, n_fft] kernel of an STFT: all real parts, then all imaginary parts."""
    waves = analysis(window, one_sided=one_sided)
    return np.concatenate([waves.real, waves.imag])[:, None]


def centred(window: Array, n_fft: int) -> Array:
    """Pad a window on both sides to `n_fft`, as torch does."""
    margin = n_fft - len(window)
    return np.pad(window, (margin // 2, margin - margin // 2))
