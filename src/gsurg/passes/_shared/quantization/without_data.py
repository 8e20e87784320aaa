"""Quantizes matrices from their weights alone, a band of rows at a time, since blocks are then independent."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsurg.passes._shared.quantization.grid import Floats, Grid, Quantized, Scheme, in_blocks, pack, round_to
from gsurg.passes._shared.quantization.matrix import Matrix
from gsurg.passes._shared.quantization.shelf import Shelf
from gsurg.surgery.bands import Sliceable, bands, in_order

FindGrid = Callable[[Floats, Scheme], Grid]


class _Band(NamedTuple):
    matrix: Matrix
    stored: Sliceable
    rows: slice
    """Rows of the matrix as it is stored."""


def quantize_all(
    matrices: Iterable[Matrix], scheme: Scheme, find_grid: FindGrid, shelf: Shelf
) -> Iterator[tuple[Matrix, Quantized]]:
    def all_bands() -> Iterator[_Band]:
        for matrix in matrices:
            stored, block = matrix.open(), scheme.for_rows_of(matrix.shape[1]).block_size
            cuts = bands(stored.shape, block if matrix.transposed else 1)
            yield from (_Band(matrix, stored, rows) for rows in cuts)
            del stored  # or two large ones would be held at once

    def work(band: _Band) -> tuple[Matrix, slice, list[NDArray[Any]]]:
        weights, own = band.stored[band.rows], scheme.for_rows_of(band.matrix.shape[1])
        oriented = weights.T if band.matrix.transposed else weights
        return band.matrix, band.rows, _quantize(oriented, own, find_grid)

    for matrix, done in itertools.groupby(in_order(work, all_bands()), lambda result: result[0]):
        own = scheme.for_rows_of(matrix.shape[1])
        shape = matrix.shape[0], own.blocks(matrix.shape[1])
        data = np.empty((*shape, -(-own.block_size * own.bits // 8)), np.uint8)
        scales, zeros = np.empty(shape, np.float32), np.empty(shape, np.uint8)
        for _, rows, parts in done:
            blocks = slice(rows.start // own.block_size, own.blocks(rows.stop))
            for whole, part in zip((data, scales, zeros), parts, strict=True):
                whole[(slice(None), blocks) if matrix.transposed else rows] = part
        packed_zeros = None if own.symmetric else pack(zeros, own.bits)
        yield matrix, Quantized(own, matrix.shape, shelf.hold(data), shelf.hold(scales), packed_zeros)


def _quantize(weights: NDArray[Any], scheme: Scheme, find_grid: FindGrid) -> list[NDArray[Any]]:
    """Return the packed codes, the scales and the zero points, each indexed by row and block."""
    blocks = in_blocks(weights, scheme)
    # With each block down a column, NumPy runs along long rows. The blocks are taken in the order of memory.
    order = (1, 0) if blocks.strides[0] < blocks.strides[1] else (0, 1)
    columns = np.ascontiguousarray(blocks.transpose(2, *order), np.float32)
    listed = columns.reshape(scheme.block_size, -1).T
    grid = find_grid(listed, scheme)
    found = round_to(listed, grid).data()[:, 0], grid.scales[:, 0], grid.zeros[:, 0]
    return [np.swapaxes(each.reshape(*columns.shape[1:], *each.shape[1:]), 0, order[0]) for each in found]
