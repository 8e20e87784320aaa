"""The values that each block of a matrix can take, and the search for the best ones.

Matrices are `[N, K]` here: one row for each output, cut into blocks along the inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gsurg.surgery.bands import bands

Floats = NDArray[np.float32]
_LEAST_XNNPACK_SCALE = 1e-30  # XNNPACK refuses a scale of zero
PAIR_LIMIT = 128
"""Without VNNI, x86 adds the products of columns 2i and 2i + 1 in 16 bits, and saturates. Activations go up to
255, so no input can do that if the positive codes of a pair add up to at most this, and the negative ones too."""
_STEPS_OF_SLACK = (-0.6, -0.3, 0.3, 0.6, 1.0, 1.4, 1.9, 2.5)
"""The search places a block's extreme this many steps beyond the last level. Each try costs one rounding."""
_MIRRORED_STEPS_OF_SLACK = (-0.3, 0, 0.3, 0.7, 1.2)
"""The same for a scale of the opposite sign, which puts the extreme on the side that has one level fewer."""


@dataclass(frozen=True)
class Scheme:
    """The format of a quantized matrix."""

    bits: int = 4
    block_size: int = 32
    symmetric: bool = True
    for_xnnpack: bool = False
    """XNNPACK takes only positive scales, stores them as bfloat16, and at 8 bits has one for each row."""
    half_scales: bool = False
    for_integers: bool = False
    """For an integer kernel: 8 bits, one positive scale for each row, and pairs of codes within PAIR_LIMIT."""

    def for_rows_of(self, columns: int) -> "Scheme":
        is_by_row = self.for_integers or (self.for_xnnpack and self.bits == 8)
        return replace(self, block_size=columns) if is_by_row else self

    @property
    def top(self) -> int:
        return (1 << self.bits) - 1

    @property
    def middle(self) -> int:
        return 1 << (self.bits - 1)

    def blocks(self, columns: int) -> int:
        return -(-columns // self.block_size)


@dataclass(frozen=True)
class Grid:
    """The scale and zero point of each block, both `[N, blocks]`. A weight is `(code - zero) * scale`."""

    scheme: Scheme
    scales: Floats
    zeros: Floats


@dataclass(frozen=True)
class Quantized:
    """A quantized matrix, packed as MatMulNBits reads it."""

    scheme: Scheme
    shape: tuple[int, int]
    data: Callable[[], NDArray[np.uint8]]
    """`[N, blocks, bytes of a block]`. Like the scales, it may be on disk."""
    scales: Callable[[], Floats]
    zeros: NDArray[np.uint8] | None

    @classmethod
    def of(cls, codes: NDArray[Any], grid: Grid) -> "Quantized":
        scheme = grid.scheme
        data = pack(in_blocks(codes.astype(np.uint8), scheme), scheme.bits)
        zeros = None if scheme.symmetric else pack(grid.zeros.astype(np.uint8), scheme.bits)
        scales = np.ascontiguousarray(grid.scales)
        return cls(scheme, (len(codes), codes.shape[1]), lambda: data, lambda: scales, zeros)

    @property
    def grid_shape(self) -> tuple[int, int]:
        return self.shape[0], self.scheme.blocks(self.shape[1])

    def codes(self) -> NDArray[np.uint8]:
        """Unpack the codes as `[N, blocks, block_size]`."""
        return unpack(self.data(), self.scheme.bits)

    def signed_codes(self) -> NDArray[np.int8]:
        return (self.codes() - np.uint8(self.scheme.middle)).view(np.int8)

    def zero_codes(self) -> NDArray[np.uint8]:
        if self.zeros is None:
            return np.full(self.grid_shape, self.scheme.middle, np.uint8)
        return unpack(self.zeros, self.scheme.bits)[:, : self.grid_shape[1]]

    def restore(self) -> Floats:
        steps = self.codes().astype(np.float32) - self.zero_codes()[..., None]
        restored: Floats = (steps * self.scales()[..., None]).reshape(len(steps), -1)
        return restored[:, : self.shape[1]]


def pack(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """Pack codes into bytes along the last axis, with the earlier code in the low bits."""
    if bits == 8:
        return np.ascontiguousarray(codes)
    if codes.shape[-1] % 2:
        codes = np.concatenate([codes, np.zeros_like(codes[..., :1])], axis=-1)
    return np.ascontiguousarray(codes[..., ::2] | codes[..., 1::2] * np.uint8(16), np.uint8)


def unpack(data: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    if bits == 8:
        return data
    return np.stack([data & 15, data >> 4], axis=-1).reshape(*data.shape[:-1], -1)


def round_to(weights: Floats, grid: Grid) -> Quantized:
    steps = in_blocks(weights, grid.scheme) * inverse(grid.scales)[..., None]
    np.add(np.rint(steps, out=steps), grid.zeros[..., None], out=steps)
    codes = np.clip(steps, 0, grid.scheme.top, out=steps)
    return Quantized.of(codes.reshape(len(weights), -1)[:, : weights.shape[1]], grid)


def plain_grid(weights: Floats, scheme: Scheme) -> Grid:
    """Make the grid that spans each block's range exactly."""
    scheme = scheme.for_rows_of(weights.shape[1])
    if scheme.for_integers:
        pairs = in_blocks(weights, replace(scheme, block_size=2))
        reach = np.maximum(np.maximum(pairs, 0).sum(axis=2), np.maximum(-pairs, 0).sum(axis=2))
        scales = reach.max(axis=1, keepdims=True) / (PAIR_LIMIT - 1)  # both codes may round outwards
        return Grid(scheme, scales, np.full_like(scales, scheme.middle))
    return _storable(scheme, *_span(in_blocks(weights, scheme), scheme, axis=-1))


def searched_grid(weights: Floats, scheme: Scheme, importance: Floats | None = None) -> Grid:
    """Search for the grid with the least squared error, with each column weighted by its importance."""
    scheme = scheme.for_rows_of(weights.shape[1])
    counts = None
    if importance is not None:
        counts = in_blocks((importance / importance.max()).astype(np.float32)[None], scheme)
    found = [_search(in_blocks(weights[rows], scheme), counts, scheme) for rows in bands(weights.shape)]
    scales, zeros = (np.concatenate(arrays).reshape(len(weights), -1) for arrays in zip(*found, strict=True))
    return _storable(scheme, scales, zeros)


def _storable(scheme: Scheme, scales: Floats, zeros: Floats) -> Grid:
    if scheme.for_xnnpack:
        scales = np.maximum(scales, _LEAST_XNNPACK_SCALE).astype(ml_dtypes.bfloat16).astype(np.float32)
    if scheme.half_scales:
        scales = scales.astype(np.float16).astype(np.float32)
    return Grid(scheme, scales, zeros)


def inverse(scales: Floats) -> Floats:
    """Return `1 / scales`, with 0 for a scale that is too small to invert."""
    usable = np.abs(scales) >= np.finfo(np.float32).tiny
    result: Floats = np.divide(1, scales, out=np.zeros_like(scales), where=usable)
    return result


def in_blocks(matrix: NDArray[Any], scheme: Scheme) -> NDArray[Any]:
    if ragged := -matrix.shape[1] % scheme.block_size:
        matrix = np.pad(matrix, ((0, 0), (0, ragged)))
    return matrix.reshape(len(matrix), -1, scheme.block_size)


def _span(blocks: Floats, scheme: Scheme, axis: int) -> tuple[Floats, Floats]:
    low, high = np.minimum(blocks.min(axis), 0), np.maximum(blocks.max(axis), 0)
    if not scheme.symmetric:
        scales = (high - low) / scheme.top
        return scales, np.clip(np.rint(-low * inverse(scales)), 0, scheme.top)
    if not scheme.for_xnnpack:
        # There is one more negative level than positive. The scale's sign gives that side to the extreme.
        scales = np.where(high > -low, high, low) / -scheme.middle
    else:
        scales = np.maximum(high / (scheme.middle - 1), -low / scheme.middle)
    return scales, np.full_like(scales, scheme.middle)


def _search(blocks: Floats, counts: Floats | None, scheme: Scheme) -> tuple[Floats, Floats]:
    """Round on several grids, refit each one's scale to the codes that it gave, and keep the best."""
    # With each block down a column, every step below runs along long rows.
    values = np.ascontiguousarray(blocks.reshape(-1, scheme.block_size).T)
    if counts is not None:
        counts = np.ascontiguousarray(np.broadcast_to(counts, blocks.shape).reshape(-1, scheme.block_size).T)
    plain, centre = _span(values, scheme, axis=0)
    # In units of the plain scale nothing can underflow, however small the weights are.
    values = values * inverse(plain)
    weighted, steps = values if counts is None else values * counts, np.empty_like(values)

    tries = [(1 + slack / scheme.middle, centre) for slack in (0, *_STEPS_OF_SLACK)]
    if not scheme.symmetric:
        shifted = [np.clip(centre + shift, 0, scheme.top) for shift in (-1, 1)]
        tries += [(gain, zeros) for gain, _ in tries[::2] for zeros in shifted]
    elif not scheme.for_xnnpack:
        tries += [(-(1 + (slack - 1) / scheme.middle), centre) for slack in _MIRRORED_STEPS_OF_SLACK]

    best, best_scales, best_zeros = np.zeros_like(plain), np.ones_like(plain), centre.copy()
    for gain, zeros in tries:
        np.rint(np.multiply(values, gain, out=steps), out=steps)
        low = -scheme.middle if scheme.symmetric else -zeros
        np.clip(steps, low, low + scheme.top, out=steps)
        match = np.einsum("kb,kb->b", weighted, steps)
        scales = match * inverse(np.einsum("kb,kb->b", steps if counts is None else steps * counts, steps))
        explained = match * scales
        better = explained > best
        for kept, found in ((best, explained), (best_scales, scales), (best_zeros, zeros)):
            np.copyto(kept, found, where=better)
    return best_scales * plain, best_zeros
