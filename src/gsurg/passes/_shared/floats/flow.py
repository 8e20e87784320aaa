"""Describes how float32 values flow through a model, in the same terms at every level."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gsurg.passes._shared.lossy.keep import Label
from gsurg.surgery.bands import by_band

PRODUCTS = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "Attention", "LSTM", "GRU", "RNN"})
MOVERS = frozenset(
    {"Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Tile", "Slice"}
    | {"Split", "Concat", "Gather", "GatherElements", "GatherND"}
)
"""Operators that move elements without changing them."""
HALF_MAX, HALF_TINY = 65504.0, 2.0**-14
"""The largest float16, and the smallest that has full precision."""
_LARGE_ELEMENTS = 1024
"""Storing a smaller constant in half saves too little to be worth a Cast before a float32 reader."""


@dataclass(frozen=True)
class Magnitudes:
    """The range of the absolute values of a constant's finite elements."""

    largest: float
    smallest: float
    """The smallest that is not zero."""
    infinite: bool


def _extremes(array: Any) -> tuple[float, float, bool]:
    sizes = np.abs(array).ravel()
    if infinite := not np.isfinite(sizes.max(initial=0)):
        sizes = sizes[np.isfinite(sizes)]
    smallest = sizes.min(initial=np.inf) or sizes[sizes > 0].min(initial=np.inf)
    return float(sizes.max(initial=0)), float(smallest), infinite


@dataclass(eq=False)
class Value:
    """A float32 tensor."""

    name: str
    producer: Op | None = None
    readers: list[Op] = field(default_factory=list)
    is_input: bool = False
    is_output: bool = False
    shape: tuple[int, ...] = ()
    """Known for constants only."""
    load: Callable[[], Any] | None = None
    """Set for a constant. Returns it as an array or, if it is large, as a Sliceable."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_large(self) -> bool:
        return self.size >= _LARGE_ELEMENTS

    @property
    def is_static(self) -> bool:
        return self.load is not None or (self.producer is not None and self.producer.is_static)

    @cached_property
    def magnitudes(self) -> Magnitudes | None:
        if self.load is None:
            return None
        largest, smallest, infinite = zip(*by_band(_extremes, self.load()), strict=True)
        return Magnitudes(max(largest), min(smallest), any(infinite))

    def source(self) -> Value:
        """Follow the value back through operators that only move elements."""
        value = self
        while (op := value.producer) is not None and op.kind in MOVERS and len(op.inputs) == 1:
            value = op.inputs[0]
        return value


@dataclass(eq=False)
class Op:
    """A node that reads or computes float32."""

    label: Label
    kind: str
    """The nearest ONNX operator. `ToInteger` and `FromInteger` stand for those casts."""
    inputs: list[Value]
    """The operands that would be halved with it, without those that it reads only for a shape or a type."""
    outputs: list[Value]
    has_half: bool = True
    """Whether the operator takes half precision at all."""
    looks_up: bool = False
    """Whether it picks from a table by indices that are computed."""
    packs_constants: bool = False
    """Whether its kernel packs its constants on loading, and computes wrongly if one is behind a Cast."""
    was_spared: bool = False
    """Whether an earlier run of the pass kept it in float32 for the budget."""
    is_static: bool = field(init=False)
    """Whether its numbers come from constants alone."""

    def __post_init__(self) -> None:
        for value in self.inputs:
            value.readers.append(self)
        for value in self.outputs:
            value.producer = self
        self.is_static = bool(self.inputs) and not self.looks_up and all(v.is_static for v in self.inputs)

    @property
    def is_product(self) -> bool:
        return self.kind in PRODUCTS

    def before(self) -> list[Op]:
        return [value.producer for value in self.inputs if value.producer is not None]

    def after(self) -> list[Op]:
        return [reader for value in self.outputs for reader in value.readers]

    def constants(self) -> list[Value]:
        return [source for value in self.inputs if (source := value.source()).load is not None]


def flood(start: Iterable[Op], step: Callable[[Op], list[Op]], passes: Callable[[Op], bool]) -> set[Op]:
    """Collect the operators that `passes` accepts, among `start` and all that `step` reaches through those."""
    found: set[Op] = set()
    pending = list(start)
    while pending:
        op = pending.pop()
        if op not in found and passes(op):
            found.add(op)
            pending += step(op)
    return found


def values_of(ops: Iterable[Op]) -> list[Value]:
    return list(dict.fromkeys(value for op in ops for value in (*op.inputs, *op.outputs)))
