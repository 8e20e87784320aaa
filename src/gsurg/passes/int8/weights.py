"""Rounds each matrix to 8 bits, and to 4 where a size limit may need that."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gsurg.passes._shared.quantization.calibration import record_moments
from gsurg.passes._shared.quantization.gptq import Moments
from gsurg.passes._shared.quantization.grid import Floats, Scheme, plain_grid, round_to, searched_grid
from gsurg.passes._shared.quantization.matrix import Matrix
from gsurg.passes._shared.quantization.shelf import Shelf
from gsurg.passes.int8.form import Form, Progress, Weight
from gsurg.surgery.graph.ports import Arrays

_BLOCK = 64
"""The most weights that share a scale. That scale adds a quarter of a bit to each."""
_PEAK = 2.0**14
"""Equalized weights are brought to this size, so that their scales lie high in the range of float16."""
_LEAST_SIGNAL = 0.3
"""Each channel is taken to carry at least this share of the average signal, since the samples may have missed it."""


def scheme_for(matrix: Matrix, bits: int) -> Scheme:
    """Cut each row into equal blocks, of an even size."""
    blocks = -(-matrix.shape[1] // _BLOCK)
    return Scheme(bits, 2 * -(-matrix.shape[1] // (2 * blocks)), half_scales=True)


class Weights:
    def __init__(self, form: Form, steps: Mapping[Matrix, Floats], widths: Collection[int]) -> None:
        self._form, self._steps, self._widths, self._shelf = form, steps, widths, Shelf()
        self.rounded: dict[int, dict[Matrix, Weight]] = {bits: {} for bits in widths}
        self.calibrated = 0
        """How many matrices were rounded with their activations in mind."""

    def round_all(self, samples: Sequence[Arrays], progress: Progress) -> None:
        matrices, done = self._form.matrices, self.rounded[8]
        for matrix, moments in record_moments(self._form.program, matrices, samples, None) if samples else ():
            if moments.is_usable:
                self._round(matrix, moments)
                self.calibrated += 1
                progress(len(done) / len(matrices))
        for matrix in matrices:
            if matrix not in done:
                self._round(matrix, None)
                progress(len(done) / len(matrices))

    def _round(self, matrix: Matrix, moments: Moments | None) -> None:
        weights, taps = matrix.load(), matrix.shape[1] // matrix.channels
        power = None if moments is None else moments.power.reshape(taps, -1).mean(axis=0)
        schemes = [scheme_for(matrix, bits) for bits in self._widths]
        if matrix in self._steps:
            self._round_scaled(matrix, weights, moments, self._steps[matrix], [Scheme(8, for_integers=True)])
            schemes = [scheme for scheme in schemes if scheme.bits != 8]
        if schemes:
            factors = _equalizing(weights.reshape(len(weights), taps, -1), power)
            self._round_scaled(matrix, weights, moments, factors, schemes)

    def _round_scaled(
        self,
        matrix: Matrix,
        weights: Floats,
        moments: Moments | None,
        factors: Floats,
        schemes: Sequence[Scheme],
    ) -> None:
        columns = np.tile(factors, matrix.shape[1] // matrix.channels)
        scaled, seen = weights * columns, None if moments is None else moments.divided(columns)
        for scheme in schemes:
            if scheme.bits == 8:  # searching for the scales would gain too little for its time
                grid = plain_grid(scaled, scheme)
            else:
                grid = searched_grid(scaled, scheme, None if seen is None else seen.power)
            found = round_to(scaled, grid) if seen is None else seen.round_to(scaled, grid)
            self.rounded[scheme.bits][matrix] = Weight(
                replace(found, data=self._shelf.hold(found.data())), factors
            )


def _equalizing(weights: Floats, power: Floats | None) -> Floats:
    """Find each input channel's factor: the geometric mean of those that level the weights and the activations."""
    sizes = np.sqrt(np.einsum("otc,otc->c", weights, weights, dtype=np.float64))
    if not sizes.any():
        return np.ones(len(sizes), np.float32)
    sizes = np.maximum(sizes, 1e-4 * sizes.max())
    carried = sizes if power is None else sizes * np.sqrt(power)
    factors = np.sqrt(carried + _LEAST_SIGNAL * np.sqrt(np.mean(carried**2))) / sizes
    result: Floats = (factors * _PEAK / np.max(np.abs(weights).max(axis=(0, 1)) * factors)).astype(np.float32)
    return result
