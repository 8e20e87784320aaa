"""Tells fixed signal-processing matrices from learned weights, by their content."""

from typing import Any, Literal

import numpy as np

from gsurg.surgery.bands import Sliceable, bands

MatrixKind = Literal["learned", "Fourier basis", "filter bank", "not finite"]
_ROWS_TRIED = 16
"""Rows and columns that are tested for being sinusoids. Noise hardly ever passes on so many, and more cost time."""
_SHORTEST_ROW, _FEWEST_ROWS = 16, 4
"""A smaller matrix could pass for a basis or a bank by chance."""
_SILENT_ROW = 1e-4
"""A row under this share of the strongest one's power is ignored. The sine at the Nyquist frequency should be zero,
but holds rounding noise, which in float32 reaches about 1e-6 of that power for a transform of 8,192 points."""
_MAIN_LOBE_BINS, _MAIN_LOBE_POWER = 2, 0.9
"""Under a Hann or a rectangular window, a tone has over 90% of its power within two bins of its peak."""
_WIDEST_LOBE = 40
"""Narrower windows spread a tone further, so 1/40 of the spectrum each way counts as its lobe too."""
_DENSEST_BANK = 1 / 3
"""Triangular filters overlap only their neighbours, so most of a bank is zero."""


def classify(matrix: Sliceable) -> MatrixKind:
    """Say what a matrix is, going by its rows or by its columns. A learned one is read once, in bands."""
    row_step, column_step = (max(size // _ROWS_TRIED, 1) for size in matrix.shape)
    rows, columns, extremes = [], [], []
    for cut in bands(matrix.shape):
        band = np.asarray(matrix[cut], np.float32)
        rows.append(band[-cut.start % row_step :: row_step].copy())
        columns.append(band[:, ::column_step].copy())
        extremes += [band.min(initial=0), band.max(initial=0)]
    if not np.isfinite(extremes).all():
        return "not finite"
    if rows and any(map(_is_fourier_basis, (np.concatenate(rows), np.concatenate(columns).T))):
        return "Fourier basis"
    is_bank = rows and min(extremes) == 0 and any(map(_is_filter_bank, (whole := matrix[:], whole.T)))
    return "filter bank" if is_bank else "learned"


def classify_weight(weight: Sliceable) -> MatrixKind:
    """Like `classify`, for a weight of any rank, such as a convolution's."""
    if sum(size > 1 for size in weight.shape) != 2:
        return "learned"
    return classify(weight if len(weight.shape) == 2 else weight[:].squeeze())


def classify_kernel(weight: Any) -> MatrixKind:
    """Classify a weight of three axes or more. A basis in polyphase form shows in a single tap."""
    if not np.isfinite(weight).all():
        return "not finite"
    taps = weight.reshape(*weight.shape[:2], -1)
    is_polyphase = classify_weight(taps[:, :, taps.shape[2] // 2]) == "Fourier basis"
    return "Fourier basis" if is_polyphase else classify_weight(weight)


def _is_fourier_basis(rows: Any) -> bool:
    """Check that each row is one windowed sinusoid, and that they differ in frequency."""
    if rows.shape[1] < _SHORTEST_ROW or len(rows) < _FEWEST_ROWS or not rows.any():
        return False
    power = np.abs(np.fft.rfft(rows.astype(np.float64), axis=1)) ** 2
    power = power[power.sum(axis=1) > _SILENT_ROW * power.sum(axis=1).max()]
    peaks = power.argmax(axis=1)
    # A window that is padded with zeros to the transform's length has a lobe that many times wider.
    window = np.ptp(np.flatnonzero(rows.any(axis=0))) + 1
    padding = rows.shape[1] / window if window >= _SHORTEST_ROW else 1
    reach = max(round(_MAIN_LOBE_BINS * padding), power.shape[1] // _WIDEST_LOBE)
    near = np.abs(np.arange(power.shape[1]) - peaks[:, None]) <= reach
    are_tones = np.all((power * near).sum(axis=1) > _MAIN_LOBE_POWER * power.sum(axis=1))
    return len(set(peaks)) > 2 and bool(are_tones)


def _is_filter_bank(rows: Any) -> bool:
    """Check that rows with no negative element are like mel filters: narrow, and in rising order."""
    if rows.shape[1] < _SHORTEST_ROW or not _FEWEST_ROWS <= len(rows) < rows.shape[1]:
        return False
    centres = rows[rows.any(axis=1)].argmax(axis=1)
    return bool(np.count_nonzero(rows) < _DENSEST_BANK * rows.size and np.all(np.diff(centres) >= 0))
