"""The arithmetic of Fourier transforms that all passes and levels share."""

import numpy as np

from gsurg.host.formula import Array


def roots(rows: int, columns: int, n: int, sign: int) -> Array:
    """`exp(sign * 2j * pi * row * column / n)`, with exact zeros, so that a real bin stays real."""
    angle = 2 * np.pi * np.arange(n) / n
    cos, sin = (np.where(np.abs(wave) < 1e-14, 0, wave) for wave in (np.cos(angle), sign * np.sin(angle)))
    return np.asarray((cos + 1j * sin)[np.outer(np.arange(rows), np.arange(columns)) % n])


def multiplicity(n: int) -> Array:
    """How often each bin of a one-sided spectrum occurs in the whole."""
    return np.where(2 * np.arange(n // 2 + 1) % n == 0, 1.0, 2.0)


def analysis(window: Array, *, one_sided: bool = True) -> Array:
    """[bins, n_fft]: the complex kernel of an STFT with this window."""
    n_fft = len(window)
    return np.asarray(roots(n_fft // 2 + 1 if one_sided else n_fft, n_fft, n_fft, -1) * window)


def centred(window: Array, n_fft: int) -> Array:
    """Padded to the frame, as torch pads it."""
    margin = n_fft - len(window)
    return np.pad(window, (margin // 2, margin - margin // 2))
