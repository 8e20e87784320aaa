"""Processes a large array in bands of rows, on several cores, so that it is never whole in memory."""

import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
Result = TypeVar("Result")
BAND_ELEMENTS = 1 << 18
"""A band this large fits the processor's cache, and keeps a thread in NumPy, outside the interpreter's lock."""
FEW_BANDS = 4
"""Up to this many bands, starting threads costs more than it saves."""
_SLAB_ELEMENTS = 1 << 25  # trades memory, 128 MB of float32, against reading the source once for each slab
_STRIP = 16
"""Rows that are transposed at once. More of them evict each other from the cache, which takes four times as long."""
_THREADS = min(os.cpu_count() or 1, 4)


class Sliceable(Protocol):
    """An array, or something that reads a range of its rows when asked."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> NDArray[Any]: ...


class Transposed:
    """A Sliceable matrix with its axes swapped. It transposes a slab of rows at a time, and caches two."""

    def __init__(self, source: Sliceable) -> None:
        self.shape = source.shape[::-1]
        self._source = source
        self._slab_rows = max(_SLAB_ELEMENTS // self.shape[1], 1)
        self._slabs: dict[int, NDArray[Any]] = {}
        self._lock = threading.Lock()

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(self.shape[0])
        firsts = range(start - start % self._slab_rows, stop, self._slab_rows)
        parts = [self._slab(first)[max(start - first, 0) : stop - first] for first in firsts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _slab(self, first: int) -> NDArray[Any]:
        with self._lock:
            if first not in self._slabs:
                # A slower thread may still want the slab before.
                self._slabs = {key: s for key, s in self._slabs.items() if key == first - self._slab_rows}
                self._slabs[first] = self._gather(slice(first, min(first + self._slab_rows, self.shape[0])))
            return self._slabs[first]

    def _gather(self, wanted: slice) -> NDArray[Any]:
        slab = np.empty((wanted.stop - wanted.start, self.shape[1]), self._source[:1].dtype)

        def fill(rows: slice) -> None:
            band, place = self._source[rows][:, wanted], slab[:, rows]
            for start in range(0, len(band), _STRIP):
                place[:, start : start + _STRIP] = band[start : start + _STRIP].T

        deque(in_order(fill, bands(self._source.shape, _STRIP)), maxlen=0)
        return slab


def bands(shape: tuple[int, ...], multiple: int = 1) -> list[slice]:
    """Divide the first axis into bands. The length of each but the last is a multiple of `multiple`."""
    step = max(BAND_ELEMENTS // max(math.prod(shape[1:]), 1) // multiple, 1) * multiple
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]


def by_band(function: Callable[[NDArray[Any]], Result], array: Any) -> Iterator[Result]:
    """Apply `function` to each band of a Sliceable, in order. A scalar or an empty array is one band."""
    if not array.shape or not array.shape[0]:
        return iter([function(array)])
    return in_order(lambda rows: function(array[rows]), bands(array.shape))


def in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map `function` over `items` in threads that run only a few items ahead of the reader."""
    items = iter(items)
    first = list(itertools.islice(items, FEW_BANDS + _THREADS))
    if len(first) <= FEW_BANDS:
        yield from map(function, first)
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        pending = deque(pool.submit(function, first.pop(0)) for _ in range(len(first)))
        while pending:
            pending.extend(pool.submit(function, item) for item in itertools.islice(items, 1))
            yield pending.popleft().result()
