"""A weight matrix and the nodes that read it, in the same terms at every level."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gsurg.passes._shared.lossy.filters import classify, classify_kernel
from gsurg.passes._shared.lossy.keep import KEPT, Label, select
from gsurg.passes._shared.quantization.grid import Floats, Quantized, Scheme
from gsurg.passes._shared.quantization.layout import Layout, Window
from gsurg.surgery.bands import Sliceable, in_order
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import Context

Node = TypeVar("Node")
CONSTANT_DEPTH = 12
"""How many nodes back to search for the constants that a weight is computed from. The search branches at each."""


class Unquantizable(Exception):
    """Says why a node's weight stays as it is."""


class Signal(NamedTuple):
    """The activations that a matrix is multiplied with."""

    name: str
    transposed: bool = False
    window: Window = Window()
    """Has taps for a convolution's input."""

    def as_rows(self, array: Any) -> Floats:
        """Reshape the signal's value to one row for each token or frame."""
        if self.window.taps:
            return self.window.patches(np.asarray(array, np.float32))
        array = array.T if self.transposed else array
        return np.asarray(array, np.float32).reshape(-1, array.shape[-1])


@dataclass(frozen=True)
class Use:
    """A product, a convolution or a table lookup that reads a matrix."""

    node: Any
    operand: str
    """The name of the value that the node reads, which may be a transpose or a cast of the stored matrix."""
    dtype: np.dtype[Any]
    layout: Layout
    """How the operand's axes make the matrix."""
    signal: Signal | None
    """None for a lookup, and inside a subgraph, where values cannot be recorded."""

    def as_operand(self, weights: Floats) -> Any:
        return self.layout.to_weight(weights).astype(self.dtype, copy=False)


@dataclass(eq=False)
class Matrix:
    name: str
    shape: tuple[int, int]
    """`[outputs, inputs]`."""
    open: Callable[[], Sliceable]
    """Returns the matrix as it is stored."""
    transposed: bool
    """Whether it is stored as `[inputs, outputs]`."""
    item_bytes: int
    uses: list[Use] = field(default_factory=list)

    @classmethod
    def of(
        cls, name: str, read: Callable[[], Sliceable], transposed: bool, item_bytes: int, use: Use
    ) -> "Matrix":
        """Describe a stored weight of any rank by its first use."""
        layout = use.layout
        arranged = read if len(layout.shape) == 2 else lambda: layout.to_matrix(read()[:])
        return cls(name, layout.matrix_shape, arranged, transposed, item_bytes, [use])

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def channels(self) -> int:
        """The number of input channels. A convolution's columns run through them once for each tap."""
        return self.uses[0].layout.arranged[-1]

    def load(self) -> Floats:
        stored = self.open()[:]
        return np.ascontiguousarray(stored.T if self.transposed else stored, np.float32)

    def packed_bytes(self, scheme: Scheme) -> int:
        scheme = scheme.for_rows_of(self.shape[1])
        blocks = self.shape[0] * scheme.blocks(self.shape[1])
        bits = scheme.block_size * scheme.bits + (0 if scheme.symmetric else scheme.bits)
        return blocks * bits // 8 + blocks * (2 if scheme.half_scales else self.item_bytes)

    def objection(self, scheme: Scheme) -> str | None:
        """Say why this matrix should not be quantized, if its size or its content gives a reason."""
        if self.packed_bytes(scheme) >= self.size * self.item_bytes:
            return "packing would not make it smaller"
        layout = self.uses[0].layout
        found = (
            classify(self.open())
            if len(layout.shape) == 2
            else classify_kernel(layout.to_weight(self.load()))
        )
        if found == "not finite":
            return "it holds infinite or NaN values"
        return None if found == "learned" else "it is a Fourier basis or a filter bank, not a learned weight"


Results = Mapping[Matrix, Quantized]


def find_matrices(
    labels: Mapping[Node, Label],
    matrices_of: Callable[[Node], Iterable[tuple[Hashable, Matrix]]],
    context: Context,
    scheme: Scheme,
    keep: Sequence[str] | None,
) -> list[Matrix]:
    """List the matrices to quantize, and decline every other node that has a weight.

    `matrices_of` gives the stored value behind each of a node's weights, and a Matrix with that one use. It may
    raise Unquantizable.
    """
    kept = select(keep, list(labels.values()))
    merged: dict[Hashable, Matrix] = {}
    for node, label in labels.items():
        try:
            found = list(matrices_of(node))
            if found and label in kept:
                raise Unquantizable(KEPT)
        except Unquantizable as reason:
            context.decline(label.name, str(reason))
            continue
        for stored, matrix in found:
            layout = matrix.uses[0].layout
            view = matrix.transposed if len(layout.shape) == 2 else layout
            if (first := merged.setdefault((stored, view), matrix)) is not matrix:
                first.uses += matrix.uses

    matrices = list(merged.values())
    objections = dict(zip(matrices, in_order(lambda each: each.objection(scheme), matrices), strict=True))
    for matrix, objection in objections.items():
        if objection:
            for use in matrix.uses:
                context.decline(labels[use.node].name, objection)
    return [matrix for matrix in matrices if not objections[matrix]]


class Quantizable(Protocol):
    """What quantizing needs from a model, at any level."""

    program: Program
    """The model that the matrices were found in."""
    matrices: Sequence[Matrix]
    """Those to quantize, in the order of their first use."""

    def version(self, results: Results) -> Program:
        """Return a copy of the model with these matrices quantized."""

    def with_float_activations(self) -> "Quantizable | None":
        """Return the same model with kernels that do not round their activations, if that is a change."""

    def size(self, version: Program) -> int:
        """Count the bytes that a version will have when it is shipped."""
