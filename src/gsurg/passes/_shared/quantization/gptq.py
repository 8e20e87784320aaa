"""Rounds a matrix so that its outputs on real activations move least.

This is GPTQ (Frantar et al., 2022), in activation order and with fixed scales: each column's rounding error
is made up for by the columns that are not yet rounded. Before that, the matrix is refitted to undo what it
can of the error that the layers before it have already made.
"""

from functools import cached_property
from typing import Any

import numpy as np

from gsurg.passes._shared.quantization.grid import (
    PAIR_LIMIT,
    Floats,
    Grid,
    Quantized,
    Scheme,
    inverse,
    searched_grid,
)

_BATCH = 64
"""Columns that take the errors of all earlier ones in one matrix product. It affects only speed."""
_DAMPING = 0.01
"""The share of the mean power that is added to the Hessian's diagonal, as in the GPTQ paper."""
_SHRINKAGE = 0.5
"""How strongly the Hessian is pulled toward its diagonal when there are few calibration rows for each column.
More guards against overfitting, and gains less from the data."""
_REFIT = 0.5
"""The share of the least-squares correction that is applied. All of it would fit the samples' noise too."""


class Moments:
    """Sums over the activations that a matrix is given, one row for each token or frame."""

    def __init__(self, columns: int, precision: type = np.float64) -> None:
        self.rows, self._precision = 0, precision
        self._own = np.zeros((columns, columns), np.float32)
        self._drift = np.zeros((columns, columns), np.float32)

    def add(self, exact: Floats, drifted: Floats) -> None:
        """Add the same activations twice: from the original, and from behind the matrices already rounded."""
        self.rows += len(exact)
        self._own += drifted.T @ drifted
        if exact is not drifted:
            self._drift += drifted.T @ (exact - drifted)

    @property
    def is_usable(self) -> bool:
        return bool(np.isfinite(self._own).all() and np.isfinite(self._drift).all() and self._own.any())

    def quantize(self, weights: Floats, scheme: Scheme, *, refit: bool = True) -> Quantized:
        target = weights + _REFIT * weights @ self._correction.T if refit else weights
        return self.round_to(target, searched_grid(target, scheme, np.diag(self._hessian).astype(np.float32)))

    def round_to(self, weights: Floats, grid: Grid) -> Quantized:
        return Quantized.of(_round_with_feedback(weights, grid, *self._feedback), grid)

    @property
    def power(self) -> Floats:
        """The mean square of each column's activations."""
        return (np.diag(self._own) / self.rows).astype(np.float32)

    def divided(self, factors: Floats) -> "Moments":
        """Return the sums that the activations would give if each column were divided by its factor."""
        result = Moments(0, np.float32)  # equalized channels are well conditioned
        result.rows, result._own = self.rows, self._own / factors / factors[:, None]
        return result

    @cached_property
    def _hessian(self) -> np.ndarray:
        """The regularized Hessian. Few rows say little about correlations, so it then tends to a diagonal."""
        hessian: np.ndarray = self._own.astype(self._precision)
        power, columns_per_row = np.diag(hessian), len(hessian) / self.rows
        hessian[np.diag_indices_from(hessian)] += (
            _DAMPING * power.mean() + _SHRINKAGE * columns_per_row * power
        )
        return hessian

    @cached_property
    def _correction(self) -> Floats:
        if not self._drift.any():
            return self._drift
        return np.linalg.solve(self._hessian, self._drift).astype(np.float32)

    @cached_property
    def _feedback(self) -> tuple[np.ndarray, Floats]:
        """The columns in order of falling activation power, and how much of each one's error each later one takes."""
        weakest_first = np.argsort(np.diag(self._hessian), kind="stable")
        factor = np.linalg.cholesky(self._hessian[np.ix_(weakest_first, weakest_first)])
        return weakest_first[::-1], np.ascontiguousarray((factor / np.diag(factor))[::-1, ::-1].T, np.float32)


def _round_with_feedback(weights: Floats, grid: Grid, order: np.ndarray, shares: Floats) -> np.ndarray:
    columns = np.ascontiguousarray(weights.T[order])
    scales, zeros = np.ascontiguousarray(grid.scales.T), np.ascontiguousarray(grid.zeros.T)
    inverses, blocks = inverse(scales), order // grid.scheme.block_size
    scheme, errors = grid.scheme, np.empty_like(columns)
    # A spare row, since `_room` reads the other column of each pair, and an odd last column has none.
    codes = np.full((len(columns) + 1, len(weights)), scheme.middle, np.uint8)
    for start in range(0, len(order), _BATCH):
        batch = columns[start : start + _BATCH] + shares[start : start + _BATCH, :start] @ errors[:start]
        for at, wanted in enumerate(batch, start):
            # Not `@`: waking the threads of BLAS costs far more than this product.
            wanted += np.einsum("k,kn->n", shares[at, start:at], errors[start:at])
            block = blocks[at]
            steps = np.rint(wanted * inverses[block]) + zeros[block]
            low, high = _room(codes[order[at] ^ 1]) if scheme.for_integers else (0, scheme.top)
            code = np.minimum(np.maximum(steps, low), high)
            codes[order[at]] = code
            errors[at] = columns[at] - (code - zeros[block]) * scales[block]
    return codes[:-1].T


def _room(partner: np.ndarray) -> tuple[Any, Any]:
    """Return the lowest and highest 8-bit code that keep a pair within its limit. Code 128 stands for zero."""
    signed = partner.astype(np.float32) - 128
    return 128 - np.minimum(PAIR_LIMIT + signed, 127), 128 + np.minimum(PAIR_LIMIT - signed, 127)
