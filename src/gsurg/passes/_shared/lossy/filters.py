"""Tells fixed signal-processing matrices from learned weights, by their content."""

from typing import Any, NamedTuple

import numpy as np

from gsurg.surgery.bands import Sliceable, bands

_ROWS_TRIED = 16
_SHORTEST = 16


class Survey(NamedTuple):
    is_finite: bool
    is_fixed: bool
    """Whether its rows or its columns are a Fourier basis or a filter bank."""


def survey(matrix: Sliceable) -> Survey:
    """Reads it once, in bands."""
    row_step, column_step = (max(size // _ROWS_TRIED, 1) for size in matrix.shape)
    rows, columns, extremes = [], [], []
    for cut in bands(matrix.shape):
        band = np.asarray(matrix[cut], np.float32)
        rows.append(band[-cut.start % row_step :: row_step].copy())
        columns.append(band[:, ::column_step].copy())
        extremes += [band.min(initial=0), band.max(initial=0)]
    if not (rows and np.isfinite(extremes).all()):
        return Survey(is_finite=not rows, is_fixed=False)
    is_basis = any(map(_is_fourier_basis, (np.concatenate(rows), np.concatenate(columns).T)))
    is_bank = min(extremes) == 0 and any(map(_is_filter_bank, (whole := matrix[:], whole.T)))
    return Survey(is_finite=True, is_fixed=is_basis or is_bank)


def is_fixed_transform(weight: Sliceable) -> bool:
    """For a weight of any rank, such as a convolution's."""
    if sum(size > 1 for size in weight.shape) != 2:
        return False
    return survey(weight if len(weight.shape) == 2 else weight[:].squeeze()).is_fixed


def _is_fourier_basis(rows: Any) -> bool:
    """Whether each row is one windowed sinusoid, and they differ in frequency."""
    if rows.shape[1] < _SHORTEST or len(rows) < 4:
        return False
    power = np.abs(np.fft.rfft(rows[rows.any(axis=1)].astype(np.float64), axis=1)) ** 2
    peaks = power.argmax(axis=1)
    reach = max(2, power.shape[1] // 40)  # a Hann window spreads a tone over two bins each way
    near = np.abs(np.arange(power.shape[1]) - peaks[:, None]) <= reach
    return len(set(peaks)) > 2 and bool(np.all((power * near).sum(axis=1) > 0.9 * power.sum(axis=1)))


def _is_filter_bank(rows: Any) -> bool:
    """Whether rows that are never negative are bands, as mel filters are: narrow and in rising order."""
    if rows.shape[1] < _SHORTEST or not 4 <= len(rows) < rows.shape[1]:
        return False
    centres = rows[rows.any(axis=1)].argmax(axis=1)
    return bool(np.count_nonzero(rows) < rows.size / 3 and np.all(np.diff(centres) >= 0))
