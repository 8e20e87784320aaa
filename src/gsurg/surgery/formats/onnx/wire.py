"""Just enough of protobuf's wire format to step over weights when reading and to stream them when writing."""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

# Field numbers from onnx.proto.
MODEL_GRAPH = 7
GRAPH_INITIALIZER = 5
TENSOR_RAW_DATA = 9

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


class MalformedError(ValueError):
    """The bytes are no protobuf message."""


class TruncatedError(MalformedError):
    """The bytes end inside a field."""


class Field(NamedTuple):
    number: int
    start: int
    payload: int
    """Where its content starts, after the tag and any length."""
    end: int
    delimited: bool


def fields(data: mmap.mmap, position: int, end: int) -> Iterator[Field]:
    """Yield the fields of the message in `data[position:end]`."""
    while position < end:
        tag, payload = _read_varint(data, position, end)
        number, kind = tag >> 3, tag & 7
        if number == 0 or kind not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise MalformedError
        if kind == _VARINT:
            stop = _read_varint(data, payload, end)[1]
        elif kind == _DELIMITED:
            length, payload = _read_varint(data, payload, end)
            stop = payload + length
        else:
            stop = payload + (8 if kind == _FIXED64 else 4)
        if stop > end:
            raise TruncatedError
        yield Field(number, position, payload, stop, kind == _DELIMITED)
        position = stop


def opening(number: int, length: int) -> bytes:
    """Return the tag and length that start a length-delimited field."""
    return _varint(number << 3 | _DELIMITED) + _varint(length)


def _read_varint(data: mmap.mmap, position: int, end: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position >= end:
            raise TruncatedError
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise MalformedError


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
