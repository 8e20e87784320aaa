"""Reads an ONNX file, leaving its weights on disk."""

import mmap
import warnings
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from gsurg.surgery.errors import InputError, brief
from gsurg.surgery.formats.onnx import limits, wire
from gsurg.surgery.graph.onnx.tensors import WEIGHT_BYTES, FileTensor, WeightFile, slots

_TEXT_FORMATS = dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt")
_TEXT_FORMATS |= dict.fromkeys((".textproto", ".pbtxt"), "textproto")
_OTHER_FILES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model. Run `git lfs pull`",
    b"PK\x03\x04": "is a zip archive, such as a torch checkpoint, not an ONNX model. Export it to ONNX",
    b"<!doctype": "is a web page, not an ONNX model. Download the raw file",
    b"<html": "is a web page, not an ONNX model. Download the raw file",
}


def read(path: Path) -> tuple[ir.Model, list[WeightFile]]:
    """Return the model, and the files that hold it: its own first, then its data files."""
    file = _open(path, str(path), "Check the path.")
    if file.size == 0:
        raise InputError(f"{path} is empty. Download or export the model again.")
    head = file.read(0, min(file.size, 64)).tobytes().lower()
    for magic, what in _OTHER_FILES.items():
        if head.startswith(magic.lower()):
            raise InputError(f"{path} {what}.")

    spans: dict[int, tuple[int, int]] = {}
    text_format = _TEXT_FORMATS.get(path.suffix.lower())
    proto = _parse_text(path, text_format) if text_format else _parse_binary(file, spans)
    if not proto.HasField("graph") or not proto.ir_version:
        raise InputError(f"{path} is not an ONNX model: it holds no graph. Check the path.")
    if not proto.opset_import:
        raise InputError(f"{path} names no opset, so it may be truncated. Download or export it again.")

    model = deserialize(proto, str(path))
    for index, (offset, length) in spans.items():
        value = model.graph.initializers.get(proto.graph.initializer[index].name)
        if value is not None and value.const_value is not None:
            _check_length(path, value.const_value, length)
            value.const_value = FileTensor(file, offset, value.const_value)
    return model, [file, *bind_external_data(model, path)]


def deserialize(proto: onnx.ModelProto, label: str) -> ir.Model:
    limits.check(proto, label)
    try:
        model = ir.serde.deserialize_model(proto)
        # onnx-ir drops sparse initializers.
        for sparse in proto.graph.sparse_initializer:
            _add_dense(model.graph, sparse)
    except Exception as error:
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        raise InputError(f"{label} is not a valid ONNX model: {brief(error)}. Export it again.") from error
    return model


def bind_external_data(model: ir.Model, path: Path) -> list[WeightFile]:
    """Check each external tensor's data file, and make the tensor read from it. Return those files."""
    files: dict[str, WeightFile] = {}
    for tensor, replace in slots(model):
        if not isinstance(tensor, ir.ExternalTensor):
            continue
        location = str(tensor.location)
        if location not in files:
            label = f"{path}: its data file {location!r}"
            files[location] = _open(locate(path, location, label), label, "Put it beside the model.")
        file, offset = files[location], tensor.offset or 0
        _check_length(path, tensor, tensor.length)
        if offset + tensor.nbytes > file.size:
            raise InputError(
                f"{path}: its data file {location!r} is too short: {tensor.name!r} ends at byte "
                f"{offset + tensor.nbytes:,}, and the file has {file.size:,}. Download or copy it again."
            )
        replace(FileTensor(file, offset, tensor))
    return list(files.values())


def locate(model: Path, location: str, label: str) -> Path:
    """Find a file that a model names, which must lie in the model's own folder."""
    windows = PureWindowsPath(location)
    next_step = "Save the model with its data in its own folder."
    if PurePosixPath(location).is_absolute() or windows.anchor:
        raise InputError(f"{label} is an absolute path, which ONNX forbids. {next_step}")
    if ".." in windows.parts or "\0" in location:
        raise InputError(f"{label} climbs out of the model's folder, which ONNX forbids. {next_step}")
    # In a hub cache the model and its data are both links into one folder of blobs.
    folders = model.parent.resolve(), model.resolve().parent
    found = next((f / location for f in folders if (f / location).exists()), folders[0] / location)
    if found.exists() and not any(found.resolve().is_relative_to(folder) for folder in folders):
        raise InputError(f"{label} is a link that leads out of the model's folder. Replace it with a copy.")
    return found


def _open(path: Path, label: str, if_missing: str) -> WeightFile:
    try:
        if not path.exists():
            raise InputError(f"{label} does not exist. {if_missing}")
        if not path.is_file():
            raise InputError(f"{label} is not a file. {if_missing}")
        return WeightFile(path)
    except OSError as error:
        raise InputError(f"{label} cannot be read: {error.strerror}.") from error


def _check_length(path: Path, tensor: ir.TensorProtocol, length: int | None) -> None:
    try:
        fits = min(tensor.shape.numpy(), default=0) >= 0 and tensor.nbytes == (length or tensor.nbytes)
    except (TypeError, ValueError):  # an element type that has no size
        fits = False
    if not fits:
        raise InputError(
            f"{path} is damaged: the data of {tensor.name!r} does not fit its type and shape. "
            "Download or export it again."
        )


def _parse_text(path: Path, text_format: str) -> onnx.ModelProto:
    from charset_normalizer import from_path

    text = from_path(path).best()
    if text is None:
        raise InputError(f"{path} is not text. If it is a binary model, give it the suffix .onnx.")
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls its text format experimental
            return onnx.load_model_from_string(str(text).encode(), text_format)
    except Exception as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise InputError(f"{path} is not valid ONNX text: {brief(Exception(reason))}.") from error


def _parse_binary(file: WeightFile, spans: dict[int, tuple[int, int]]) -> onnx.ModelProto:
    """Parse the model without its weights' data, and add the offset and length of each to `spans`."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            pieces = []
            for field in wire.fields(data, 0, file.size):
                if field.number == wire.MODEL_GRAPH and field.delimited and not spans:
                    pieces.append(_wrap(wire.MODEL_GRAPH, _graph_without_weights(data, field, spans)))
                else:
                    pieces.append(data[field.start : field.end])
            return onnx.load_model_from_string(b"".join(pieces))
        except (wire.MalformedError, DecodeError) as error:
            if data[0] != 0x08:  # every ONNX writer starts with the IR version
                raise InputError(f"{file.path} is not an ONNX model. Check the path.") from error
            what = "truncated" if isinstance(error, wire.TruncatedError) else "damaged"
            raise InputError(f"{file.path} is {what}. Download or export it again.") from error


def _graph_without_weights(data: mmap.mmap, graph: wire.Field, spans: dict[int, tuple[int, int]]) -> bytes:
    pieces, copied, index = [], graph.payload, -1
    for field in wire.fields(data, graph.payload, graph.end):
        if field.number != wire.GRAPH_INITIALIZER or not field.delimited:
            continue
        index += 1
        if field.end - field.payload < WEIGHT_BYTES:
            continue
        parts = wire.fields(data, field.payload, field.end)
        if raw := next((part for part in parts if part.number == wire.TENSOR_RAW_DATA), None):
            spans[index] = raw.payload, raw.end - raw.payload
            header = data[field.payload : raw.start] + data[raw.end : field.end]
            pieces += [data[copied : field.start], _wrap(wire.GRAPH_INITIALIZER, header)]
            copied = field.end
    return b"".join([*pieces, data[copied : graph.end]])


def _wrap(number: int, message: bytes) -> bytes:
    return wire.opening(number, len(message)) + message


def _add_dense(graph: ir.Graph, sparse: onnx.SparseTensorProto) -> None:
    values, indices = (ir.serde.TensorProtoTensor(t).numpy() for t in (sparse.values, sparse.indices))
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    for node in graph.all_nodes():
        for value in node.inputs:
            if value is not None and value.name == sparse.values.name and not value.is_initializer():
                value.const_value = ir.tensor(dense)
                graph.register_initializer(value)
