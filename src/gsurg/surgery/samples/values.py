"""Fills inputs with values that suit their role: indices in range, lengths that agree, masks like masks."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gsurg.surgery.graph.ports import Arrays, InputUse, Port

Signal = Literal["noise", "tone", "silence"]
Style = Literal["varied", "positive", "zeros"]
STYLES: tuple[Style, ...] = ("varied", "positive", "zeros")
"""Each is tried when the one before gives an error or no finite output."""

_LENGTH = re.compile(r"(^|_)(lens?|lengths?|sizes?)($|_)|seqlen")
_RATE = re.compile(r"^sr$|sampl\w*_rate")
_CONTROL_ELEMENTS = 4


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
        feeds: Arrays = {}
        for port in self.ports:
            default = self.uses.get(port.name, InputUse()).default
            container, _, element = port.type.rstrip(">").rpartition("<")
            if not port.optional:
                array = np.asarray(self._fill(port, element, rng), object if element == "string" else element)
                feeds[port.name] = [array, array.copy()] if "sequence" in container else array
            elif (
                self.signal == "tone"
                and self.style == "varied"
                and default is not None
                and element.startswith("float")
            ):
                # One sample moves the defaults, to show that they can still be fed.
                feeds[port.name] = np.asarray(default * 1.25 + 0.125, element)
        return feeds

    def _fill(self, port: Port, element: str, rng: np.random.Generator) -> Any:
        shape, name = self.shapes[port.name], port.name.lower()
        use = self.uses.get(port.name, InputUse())
        if element == "string":
            return rng.choice(["speech", "audio", "graph"], shape)
        if element == "bool" and math.prod(shape) == 1:
            return np.full(shape, self.style != "zeros" and self.seed % 2 == 0)
        if use.is_additive_mask and len(shape) >= 3:
            return np.where(self._causal(shape), 0, np.finfo(element).min / 2)
        if "mask" in name or element == "bool":
            return self._causal(shape) if len(shape) == 4 else self._padding_mask(shape)
        if "int" in element:
            return self._integers(port, use, rng)
        return self._floats(port, use, rng)

    def _integers(self, port: Port, use: InputUse, rng: np.random.Generator) -> Any:
        shape, name = self.shapes[port.name], port.name.lower()
        if _RATE.search(name):
            return np.full(shape, 16000)
        if len(shape) <= 2 and math.prod(shape[1:]) == 1 and (use.is_length or _LENGTH.search(name)):
            return self._lengths(math.prod(shape), self._length_for(port)).reshape(shape)
        if self.style == "zeros":
            return np.zeros(shape)
        if "position" in name and shape:
            return np.broadcast_to(np.arange(shape[-1]) % (use.index_limit or 1 << 30), shape)
        if use.index_limit is not None:
            return rng.integers(0, use.index_limit, shape)
        if self.style == "positive":
            return np.ones(shape)
        if port.type in ("int16", "int8", "uint8"):  # PCM or pixels
            limits = np.iinfo(port.type)
            return rng.integers(limits.min // 2, limits.max // 2, shape) * (self.signal != "silence")
        return rng.integers(1, 5, shape)

    def _floats(self, port: Port, use: InputUse, rng: np.random.Generator) -> Any:
        shape = self.shapes[port.name]
        if use.is_length:
            return self._lengths(math.prod(shape), self._length_for(port)).reshape(shape)
        is_control = len(shape) <= 1 and shape == port.shape and math.prod(shape) <= _CONTROL_ELEMENTS
        if is_control and sum(not other.optional for other in self.ports) > 1:
            return rng.uniform(0.7, 1.3, shape)  # a speed or a scale, for which zero is rarely valid
        if self.style != "varied":
            return rng.uniform(0.1, 0.9, shape)
        if self.signal == "silence":
            return np.zeros(shape)
        if self.signal == "tone":
            return 0.5 * np.sin(0.173 * np.arange(math.prod(shape)) + rng.uniform(0, 6)).reshape(shape)
        return rng.normal(0, 1 if self.seed % 4 == 0 else 0.1, shape)

    def _length_for(self, port: Port) -> int:
        """The size of the axis that a length input measures: a dynamic one, of the input named most alike."""

        def likeness(other: Port) -> tuple[bool, bool]:
            return port.name.startswith(other.name), any(
                not isinstance(d, int) for d in (other.shape or ())[1:]
            )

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
        """The first row is full, since models size their masks by the longest."""
        if self.style != "varied":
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
