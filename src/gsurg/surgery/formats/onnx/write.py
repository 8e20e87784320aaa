"""Writes a model one tensor at a time, as one file or with one data file."""

import hashlib
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from gsurg.surgery.formats.onnx import wire
from gsurg.surgery.formats.onnx.skeleton import Skeleton, point_at, stand_ins
from gsurg.surgery.graph.onnx.tensors import chunks

# A protobuf holds under 2 GiB. The margin is for the fields that frame each tensor.
SINGLE_FILE_BYTES = (2 << 30) - (4 << 20)
# Runtimes map large tensors into memory, at offsets that must suit Windows too.
_LARGE_BYTES, _LARGE_ALIGNMENT, _ALIGNMENT = 1 << 20, 1 << 16, 64


def write(skeleton: Skeleton, path: Path, *, external_data: bool) -> list[Path]:
    """Write the model to `path`, and return the data files that were written beside it."""
    if skeleton.weights and (external_data or skeleton.size() > SINGLE_FILE_BYTES):
        return [_write_with_data(skeleton, path)]
    _write_single(skeleton, path)
    return []


def append(file: BinaryIO, tensor: ir.TensorProtocol) -> int:
    """Add a tensor to a data file, and return its offset."""
    file.write(bytes(-file.tell() % (_LARGE_ALIGNMENT if tensor.nbytes >= _LARGE_BYTES else _ALIGNMENT)))
    offset = file.tell()
    file.writelines(chunks(tensor))
    return offset


def _write_with_data(skeleton: Skeleton, path: Path) -> Path:
    proto = skeleton.copy_proto()
    placed = [(stand_in, skeleton.weight(stand_in)) for stand_in in stand_ins(proto)]
    unnamed = path.with_name(f"{path.name}.data")
    with unnamed.open("w+b") as file:
        offsets = [append(file, tensor) for _, tensor in placed]
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # Named by content, so that it never replaces different weights that an older model still reads.
    data = unnamed.rename(path.with_name(f"{path.name}.{digest[:12]}.data"))
    for (stand_in, tensor), offset in zip(placed, offsets, strict=True):
        point_at(stand_in, data.name, offset, tensor.nbytes)
    path.write_bytes(proto.SerializeToString())
    return data


def _write_single(skeleton: Skeleton, path: Path) -> None:
    """Write one file, streaming the initializers after the rest, since fields may come in any order."""
    proto = skeleton.copy_proto()
    initializers = [_opening(skeleton, tensor) for tensor in proto.graph.initializer]
    del proto.graph.initializer[:]
    for stand_in in stand_ins(proto):
        stand_in.raw_data = _take_weight(skeleton, stand_in).tobytes()
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")

    length = len(graph) + sum(len(start) + (weight.nbytes if weight else 0) for start, weight in initializers)
    with path.open("wb") as file:
        file.writelines([proto.SerializeToString(), wire.opening(wire.MODEL_GRAPH, length), graph])
        for start, weight in initializers:
            file.write(start)
            if weight is not None:
                file.writelines(chunks(weight))


def _opening(skeleton: Skeleton, tensor: onnx.TensorProto) -> tuple[bytes, ir.TensorProtocol | None]:
    """Return an initializer's bytes up to its data, and the weight whose data follows, if it is one."""
    weight = _take_weight(skeleton, tensor) if tensor.data_location == onnx.TensorProto.EXTERNAL else None
    header, length = tensor.SerializeToString(), 0
    if weight is not None:
        length = weight.nbytes
        header += wire.opening(wire.TENSOR_RAW_DATA, length)
    return wire.opening(wire.GRAPH_INITIALIZER, len(header) + length) + header, weight


def _take_weight(skeleton: Skeleton, stand_in: onnx.TensorProto) -> ir.TensorProtocol:
    weight = skeleton.weight(stand_in)
    stand_in.ClearField("data_location")
    stand_in.ClearField("external_data")
    return weight
