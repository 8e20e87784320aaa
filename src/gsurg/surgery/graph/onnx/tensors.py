"""Tensors whose data stays on disk, or is not computed, until it is read."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from gsurg.surgery.bands import BAND_ELEMENTS, FEW_BANDS, Sliceable, Transposed, by_band
from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.onnx.graphs import all_graphs

_CHUNK_BYTES = 1 << 20
WEIGHT_BYTES = 1024
"""The size from which onnx itself moves a tensor to a data file."""
# Runtimes infer shapes from lists of integers, and will not read those from a data file.
_LIST_BYTES = 1 << 16


class WeightFile:
    """A file that is held open, so that its weights stay readable when an output replaces it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        self.size = os.fstat(self._file.fileno()).st_size
        self.close = weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def fileno(self) -> int:
        return self._file.fileno()

    def read(self, offset: int, length: int) -> NDArray[np.uint8]:
        # Not a memory map: mapped pages would count as resident until the whole file is dropped.
        buffer = np.empty(length, np.uint8)
        with self._lock:
            self._file.seek(offset)
            if self._file.readinto(buffer.data) != length:
                raise InputError(f"{self.path} was cut short while gsurg was reading it. Run again.")
        return buffer


class FileTensor(ir.LazyTensor):
    """A tensor in a model or data file. Each use reads it anew, and nothing is kept."""

    def __init__(self, file: WeightFile, offset: int, like: ir.TensorProtocol) -> None:
        dtype, shape, length = like.dtype, ir.Shape(like.shape.numpy()), like.nbytes

        def read() -> ir.TensorProtocol:
            data = file.read(offset, length)
            if dtype.bitwidth < 8:
                return ir.PackedTensor(data, dtype, shape=shape)
            return ir.Tensor(data.view(dtype.numpy()).reshape(shape.numpy()), dtype)

        super().__init__(read, dtype, shape, **labels(like))
        self.file = file
        self.offset = offset

    def read_rows(self, rows: slice) -> NDArray[Any]:
        count, *rest = self.shape.numpy()
        (start, stop, _), row_bytes = rows.indices(count), self.nbytes // count
        data = self.file.read(self.offset + start * row_bytes, (stop - start) * row_bytes)
        return data.view(self.dtype.numpy()).reshape(-1, *rest)


class ConvertedTensor(ir.LazyTensor):
    """A tensor in another type. Each use converts it anew, and nothing is kept."""

    def __init__(self, source: ir.TensorProtocol, dtype: ir.DataType) -> None:
        shape = ir.Shape(source.shape.numpy())
        super().__init__(lambda: ir.Tensor(source.numpy().astype(dtype.numpy()), dtype), dtype, shape)
        self.source = source


class TransposedTensor(ir.LazyTensor):
    """A matrix with its axes swapped, computed on each use."""

    def __init__(self, source: ir.TensorProtocol) -> None:
        shape = ir.Shape(source.shape.numpy()[::-1])
        super().__init__(lambda: ir.Tensor(source.numpy().T, source.dtype), source.dtype, shape)
        self.source = source


@dataclass(frozen=True)
class _LazyRows:
    shape: tuple[int, ...]
    read: Callable[[slice], NDArray[Any]]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return self.read(rows)


def opened(tensor: ir.TensorProtocol) -> Sliceable:
    """Return the tensor's array, or for a large one an object that reads only the rows that are asked for."""
    shape, dtype = tuple(tensor.shape.numpy()), tensor.dtype
    if tensor.size > FEW_BANDS * BAND_ELEMENTS and dtype.bitwidth >= 8:
        if isinstance(tensor, FileTensor):
            return _LazyRows(shape, tensor.read_rows)
        if isinstance(tensor, TransposedTensor):
            return Transposed(opened(tensor.source))
        if isinstance(tensor, ConvertedTensor):
            source = opened(tensor.source)
            return _LazyRows(shape, lambda rows: source[rows].astype(dtype.numpy()))
    return tensor.numpy()


def borrowed(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """Wrap a tensor of the caller's, so that neither its content nor its name can be changed through gsurg."""
    shape = ir.Shape(tensor.shape.numpy())
    if tensor.dtype == ir.DataType.STRING:
        return ir.StringTensor(tensor.numpy().ravel().tolist(), shape=shape, name=tensor.name)
    content = tensor
    if isinstance(tensor, ir.Tensor) and isinstance(tensor.raw, np.ndarray):
        # A pass that wrote into the caller's array would go unseen by the checks.
        (view := tensor.raw.view()).flags.writeable = False
        content = ir.Tensor(view, tensor.dtype)
    return ir.LazyTensor(lambda: content, tensor.dtype, shape, **labels(tensor))


def labels(like: ir.TensorProtocol) -> dict[str, Any]:
    """Return a tensor's name and annotations, as keyword arguments for another tensor."""
    return {"name": like.name, "doc_string": like.doc_string, "metadata_props": dict(like.metadata_props)}


def chunks(tensor: ir.TensorProtocol) -> Iterator[memoryview]:
    """Yield the tensor's bytes as ONNX stores them, holding only a few chunks in memory at once."""
    if isinstance(tensor, FileTensor):
        for start in range(0, tensor.nbytes, _CHUNK_BYTES):
            yield tensor.file.read(tensor.offset + start, min(_CHUNK_BYTES, tensor.nbytes - start)).data
    elif tensor.dtype.bitwidth < 8:
        yield memoryview(tensor.tobytes())
    elif isinstance(array := opened(tensor), np.ndarray) and array.flags.c_contiguous:
        yield _bytes(array)
    else:  # converting and transposing are worth several cores
        yield from by_band(_bytes, array)


def _bytes(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def slots(model: ir.Model) -> Iterator[tuple[ir.TensorProtocol, Callable[[ir.TensorProtocol], None]]]:
    """Yield every initializer and tensor attribute, each with a function that replaces it."""
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value.const_value, partial(setattr, value, "const_value")
        for node in graph:
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    yield attribute.value, partial(_set_attribute, node, attribute.name)


def _set_attribute(node: ir.Node, name: str, tensor: ir.TensorProtocol) -> None:
    node.attributes[name] = ir.AttrTensor(name, tensor)


def is_weight(tensor: ir.TensorProtocol) -> bool:
    """Tell whether a tensor is large enough to be streamed, and to be stored in a data file."""
    if tensor.dtype == ir.DataType.STRING:
        return False
    is_list = len(tensor.shape) <= 1 and tensor.dtype in (ir.DataType.INT64, ir.DataType.INT32)
    return tensor.nbytes >= (_LIST_BYTES if is_list else WEIGHT_BYTES)
