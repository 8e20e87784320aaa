"""Fills inputs with values that suit their purpose: indices in range, lengths that agree, masks like masks."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import ml_dtypes
import numpy as np

from gsurg.surgery.graph.ports import Arrays, InputUse, Port

Signal = Literal["noise", "tone", "silence"]
Style = Literal["varied", "inverted masks", "positive", "zeros"]
STYLES: tuple[Style, ...] = get_args(Style)
"""Each is tried when the one before gives an error or no finite output."""
VARIED = STYLES[:2]
"""These differ only in whether a mask marks what counts, or the padding as torch's `key_padding_mask` does."""
Purpose = Literal[
    "text",
    "flag",
    "additive mask",
    "mask",
    "rate",
    "length",
    "position",
    "index",
    "pcm",
    "integer",
    "control",
    "signal",
]

_LENGTH = re.compile(r"(^|_)(lens?|lengths?|sizes?)($|_)|seqlen")
_RATE = re.compile(r"^sr$|sampl\w*_rate")
_CONTROL_ELEMENTS = 4  # Piper's `scales` has three


def purpose_of(port: Port, use: InputUse, shape: Sequence[int], is_alone: bool) -> Purpose:
    """Guess what an input is for, from its type, its name and what the graph does with it."""
    name, element = port.name.lower(), element_type(port)
    if element == "string":
        return "text"
    if element == "bool" and math.prod(shape) == 1:
        return "flag"
    if use.is_additive_mask and len(shape) >= 3:
        return "additive mask"
    if "mask" in name or element == "bool":
        return "mask"
    if "int" not in element:
        is_control = len(shape) <= 1 and tuple(shape) == port.shape and math.prod(shape) <= _CONTROL_ELEMENTS
        return "length" if use.is_length else "control" if is_control and not is_alone else "signal"
    if _RATE.search(name):
        return "rate"
    if len(shape) <= 2 and math.prod(shape[1:]) == 1 and (use.is_length or is_named_like_length(name)):
        return "length"
    if "position" in name and shape:
        return "position"
    if use.index_limit is not None:
        return "index"
    return "pcm" if port.type in ("int16", "int8", "uint8") else "integer"


def is_named_like_length(name: str) -> bool:
    return bool(_LENGTH.search(name.lower()))


def element_type(port: Port) -> str:
    return port.type.rstrip(">").rpartition("<")[2]


@dataclass(frozen=True)
class Filler:
    ports: Sequence[Port]
    uses: Mapping[str, InputUse]
    shapes: Mapping[str, tuple[int, ...]]
    signal: Signal
    style: Style
    seed: int

    def feeds(self) -> Arrays:
        rng = np.random.default_rng(self.seed)
        is_alone = sum(not port.optional for port in self.ports) == 1
        feeds: Arrays = {}
        for port in self.ports:
            use, element = self.uses.get(port.name, InputUse()), element_type(port)
            if not port.optional:
                values = self._fill(port, purpose_of(port, use, self.shapes[port.name], is_alone), use, rng)
                array = np.asarray(values, object if element == "string" else element)
                feeds[port.name] = [array, array.copy()] if "sequence" in port.type else array
            elif (
                self.signal == "tone"
                and self.style in VARIED
                and use.default is not None
                and "float" in element
            ):
                # One sample moves the defaults, to show that they can still be fed.
                feeds[port.name] = np.asarray(use.default * 1.25 + 0.125, element)
        return feeds

    def _fill(self, port: Port, purpose: Purpose, use: InputUse, rng: np.random.Generator) -> Any:
        shape = self.shapes[port.name]
        match purpose:
            case "text":
                return rng.choice(["speech", "audio", "graph"], shape)
            case "flag":
                return np.full(shape, self.style != "zeros" and self.seed % 2 == 0)
            case "additive mask":
                return np.where(self._causal(shape), 0, ml_dtypes.finfo(element_type(port)).min / 2)
            case "mask":
                mask = self._causal(shape) if len(shape) == 4 else self._padding_mask(shape)
                return np.logical_not(mask) if self.style == "inverted masks" else mask
            case "rate":
                return np.full(shape, 16000)
            case "length":
                return self._lengths(math.prod(shape), self._length_for(port)).reshape(shape)
            case "control":
                return rng.uniform(0.7, 1.3, shape)  # a speed or a scale, for which zero is rarely valid
            case "signal":
                return self._signal(shape, rng)
            case _ if self.style == "zeros":
                return np.zeros(shape)
            case "position":
                return np.broadcast_to(np.arange(shape[-1]) % (use.index_limit or 1 << 30), shape)
            case "index":
                return rng.integers(0, use.index_limit, shape)
            case _ if self.style == "positive":
                return np.ones(shape)
            case "pcm":
                limits = np.iinfo(port.type)
                return (
                    np.zeros(shape)
                    if self.signal == "silence"
                    else rng.integers(limits.min // 2, limits.max // 2, shape)
                )
        return rng.integers(1, 5, shape)

    def _signal(self, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        if self.style not in VARIED:
            return rng.uniform(0.1, 0.9, shape)
        if self.signal == "silence":
            return np.zeros(shape)
        if self.signal == "tone":
            return 0.5 * np.sin(0.173 * np.arange(math.prod(shape)) + rng.uniform(0, 6)).reshape(shape)
        return rng.normal(0, 1 if self.seed % 4 == 0 else 0.1, shape)

    def _length_for(self, port: Port) -> int:
        """Find the size of the axis that a length input measures: a dynamic one, of the input named most alike."""

        def likeness(other: Port) -> tuple[bool, bool]:
            is_dynamic = any(not isinstance(dim, int) for dim in (other.shape or ())[1:])
            return port.name.startswith(other.name), is_dynamic

        others = [
            other for other in self.ports if other != port and not other.optional and self.shapes[other.name]
        ]
        if not others:
            return 8
        measured = max(others, key=lambda other: (*likeness(other), len(self.shapes[other.name]) > 1))
        sizes = self.shapes[measured.name]
        dynamic = [n for n, dim in zip(sizes, measured.shape or (), strict=False) if not isinstance(dim, int)]
        return dynamic[-1] if likeness(measured)[1] else sizes[-1]

    def _lengths(self, rows: int, full: int) -> Any:
        """Give each row a shorter length than the last. The first is full, since models size masks by the longest."""
        if self.style not in VARIED:
            return np.full(rows, full)
        return np.maximum(full - np.arange(rows) * max(full // 5, 1), min(full, 1))

    def _padding_mask(self, shape: tuple[int, ...]) -> Any:
        if len(shape) < 2:
            return np.arange(shape[0]) < self._lengths(2, shape[0])[1] if shape else np.ones(())
        lengths = self._lengths(shape[0], shape[-1]).reshape(-1, *[1] * (len(shape) - 1))
        return np.broadcast_to(np.arange(shape[-1]) < lengths, shape)

    @staticmethod
    def _causal(shape: tuple[int, ...]) -> Any:
        new, total = shape[-2:]
        return np.broadcast_to(np.tri(new, total, max(total - new, 0), dtype=bool), shape)
