"""Holds packed weights until they are written: the first in memory, and the rest in a temporary file."""

import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_IN_MEMORY_BYTES = 100_000_000
"""A small model never touches the disk, and a large one adds no more than this to the peak."""

Held = Callable[[], NDArray[Any]]


class Shelf:
    def __init__(self) -> None:
        self._room = _IN_MEMORY_BYTES
        self._lock = threading.Lock()

    def hold(self, array: NDArray[Any]) -> Held:
        """Store an array, and return a function that reads it back."""
        if array.nbytes <= self._room:
            self._room -= array.nbytes
            return lambda: array
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
        return partial(self._read, offset, array.dtype, array.shape)

    def _read(self, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        with self._lock:
            self._file.seek(offset)
            return np.frombuffer(self._file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

    @cached_property
    def _file(self) -> IO[bytes]:
        """The file is not in the run's scratch folder, since the model that the API returns outlives that."""
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
