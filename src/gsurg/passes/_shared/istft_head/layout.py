"""Works out which axes of a tensor are batch, frames and bins."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.host.istft import by_role
from gsurg.passes._shared.signal.tracer import Inexpressible

Grid = tuple[int, Array]
"""The index of one of the transform's inputs, and a [batch, frames, bins] grid of element numbers in it."""


@dataclass(frozen=True)
class Part:
    """A variable of the spectrum's formulas: the channels `start`, `start + step` and so on of `value`, one per bin."""

    value: ir.Value
    axes: tuple[str, ...]
    channels: int
    start: int
    step: int


def part_of(value: ir.Value, array: object, index: Array) -> Part:
    """Describe a [batch, frames, bins] grid of elements as a Part. Raises Inexpressible if it is not along the axes."""
    unaligned = Inexpressible(f"{value.name!r} does not keep batch, frames and bins on axes of their own")
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f" or array.ndim < 2:
        raise unaligned
    axes = []
    for size, coordinate in zip(array.shape, np.unravel_index(index, array.shape), strict=True):
        in_batch, in_frames = (np.ptp(coordinate, axis=axis).any() for axis in (0, 1))
        axes.append("frames" if in_frames else "batch" if in_batch or size == 1 else "channels")
    rows = by_role(np.arange(array.size).reshape(array.shape), axes)
    start, second = (int(np.argmax(rows[0, 0] == index[0, 0, k])) for k in (0, 1))
    channels = start + (second - start) * np.arange(index.shape[2])
    if not 0 <= channels[-1] < rows.shape[2] or not np.array_equal(rows[..., channels], index):
        raise unaligned
    return Part(value, tuple(axes), rows.shape[2], start, second - start)


def readings(arrays: Sequence[Array], batch: int) -> Iterator[tuple[Grid, Grid]]:
    """Yield every way to read one or two tensors as the real and imaginary parts of a spectrum."""
    if len({array.shape for array in arrays}) > 1:
        return
    pairs: list[tuple[Grid, Grid]] = []
    for rows in _rows(arrays[0].shape, batch):
        half, odd = divmod(rows.shape[2], 2)
        if len(arrays) == 2:
            pairs.append(((0, rows), (1, rows)))
        elif not odd:
            pairs.append(((0, rows[..., :half]), (0, rows[..., half:])))
            pairs.append(((0, rows[..., ::2]), (0, rows[..., 1::2])))
    pairs = [pair for pair in pairs if pair[0][1].shape[1] >= 2 and pair[0][1].shape[2] >= 2]
    yield from pairs
    yield from ((imag, real) for real, imag in pairs)


def _rows(shape: tuple[int, ...], batch: int) -> Iterator[Array]:
    """Yield element numbers as [batch, frames, channels], for each choice of axes that leaves the right batch."""
    numbers = np.arange(np.prod(shape)).reshape(shape)
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    for frames in long_axes:
        others = [axis for axis in long_axes if axis != frames]
        for channels in (*itertools.combinations(others, 1), *itertools.combinations(others, 2)):
            chosen = dict.fromkeys(channels, "channels") | {frames: "frames"}
            roles = [chosen.get(axis, "batch") for axis in range(len(shape))]
            rows = by_role(numbers, roles)
            # Batch and frames may share one axis, as they do around a Gemm.
            if len(rows) == batch or (len(rows) == 1 and rows.shape[1] % batch == 0):
                yield rows.reshape(batch, -1, rows.shape[2])
