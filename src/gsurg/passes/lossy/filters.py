"""Tells fixed signal-processing matrices from learned weights, by their content."""

from typing import Any

import numpy as np

_ROWS_TRIED = 16
_SHORTEST = 16


def is_fourier_basis(rows: Any) -> bool:
    """Whether each row is one windowed sinusoid, and they differ in frequency."""
    if rows.shape[1] < _SHORTEST or len(rows) < 4:
        return False
    tried = np.asarray(rows[:: max(len(rows) // _ROWS_TRIED, 1)], np.float64)
    power = np.abs(np.fft.rfft(tried[tried.any(axis=1)], axis=1)) ** 2
    peaks = power.argmax(axis=1)
    reach = max(1, power.shape[1] // 40)
    near = np.abs(np.arange(power.shape[1]) - peaks[:, None]) <= reach
    return len(set(peaks)) > 2 and bool(np.all((power * near).sum(axis=1) > 0.9 * power.sum(axis=1)))


def is_filter_bank(rows: Any) -> bool:
    """Whether the rows are bands, as mel filters are: never negative, narrow and in rising order."""
    if rows.shape[1] < _SHORTEST or not 4 <= len(rows) < rows.shape[1] or rows[0].min() < 0 or rows.min() < 0:
        return False
    centres = rows[rows.any(axis=1)].argmax(axis=1)
    return bool(np.count_nonzero(rows) < rows.size / 3 and np.all(np.diff(centres) >= 0))
