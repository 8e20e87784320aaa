"""A weight matrix and its place in the model, in the same terms at every level."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gsurg.passes._shared.lossy.filters import survey
from gsurg.passes._shared.quantization.gptq import Moments
from gsurg.passes._shared.quantization.grid import Floats, Quantized, Scheme
from gsurg.surgery.bands import Sliceable
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.verify.gauge import Decisions


class Unquantizable(Exception):
    """The reason for leaving a matrix as it is."""


@dataclass(eq=False)
class Matrix:
    name: str
    shape: tuple[int, int]
    """Outputs, then inputs."""
    open: Callable[[], Sliceable]
    """Gives it as it is stored."""
    transposed: bool
    """Whether it is stored with the inputs first."""
    item_bytes: int

    def load(self) -> Floats:
        stored = self.open()[:]
        return np.ascontiguousarray(stored.T if self.transposed else stored, np.float32)

    def packed_bytes(self, scheme: Scheme) -> int:
        scheme = scheme.for_rows_of(self.shape[1])
        blocks = self.shape[0] * scheme.blocks(self.shape[1])
        bits = scheme.block_size * scheme.bits + (0 if scheme.symmetric else scheme.bits)
        return blocks * bits // 8 + blocks * self.item_bytes

    def objection(self, scheme: Scheme) -> str | None:
        """Why it should stay as it is, whatever the level."""
        if self.packed_bytes(scheme) >= self.shape[0] * self.shape[1] * self.item_bytes:
            return "packing would not make it smaller"
        found = survey(self.open())
        if not found.is_finite:
            return "it holds infinite or NaN values"
        if found.is_fixed:
            return "it is a Fourier basis or a filter bank, not a learned weight"
        return None


Results = Mapping[Matrix, Quantized]


class Quantizable(Protocol):
    matrices: Sequence[Matrix]
    """Those to quantize, in the order of their use."""

    def decisions(self) -> Decisions: ...

    def moments(self, feeds: Sequence[Arrays], done: Results) -> Iterator[tuple[Matrix, Moments]]:
        """Works through the model, and expects each matrix in `done` before it goes on to the next."""

    def version(self, results: Results) -> Program:
        """A copy of the model with these matrices quantized."""

    def size(self, version: Program) -> int:
        """Bytes, as it will be shipped."""
