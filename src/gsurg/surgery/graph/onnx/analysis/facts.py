"""What is known about one value, and the questions that inference asks about a node's inputs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from gsurg.surgery.graph.onnx.analysis.sizes import Size, Symbolic, at_least, offset_of, unknown
from gsurg.surgery.graph.onnx.graphs import attribute, constant, operand

Array = NDArray[Any]
Shape = tuple[Size, ...]

SMALL_ELEMENTS = 1024
"""Constants up to this size are kept in memory."""
CONTENT_ELEMENTS = 64
"""Integer tensors up to this size are followed element by element."""
_UNNAMED = ("", "?", "-1", "None")


@dataclass(slots=True, eq=False)
class Facts:
    dtype: ir.DataType | None = None
    """None if it is unknown, or the value is no tensor."""
    shape: Shape | None = None
    tensor: ir.TensorProtocol | None = None
    """The value, if it is constant. A large one is computed only when it is read."""
    content: Array | None = None
    """The elements of a small int64 tensor, as sizes."""
    _array: Array | None = None

    @classmethod
    def of_tensor(cls, tensor: ir.TensorProtocol) -> "Facts":
        return cls(tensor.dtype, tuple(tensor.shape.numpy()), tensor)

    @property
    def array(self) -> Array | None:
        if self._array is not None or self.tensor is None:
            return self._array
        array = self.tensor.numpy()
        if array.size <= SMALL_ELEMENTS:
            self._array = array
        return array

    @property
    def count(self) -> int | None:
        """The number of elements, if it is fixed."""
        if self.shape is None or any(isinstance(size, Symbolic) for size in self.shape):
            return None
        return math.prod(size for size in self.shape if isinstance(size, int))


class Knowledge:
    """The facts so far. Declared shapes count only for the model's inputs, since others are often stale."""

    def __init__(self, model: ir.Model) -> None:
        self.opset: int = model.opset_imports.get("", 0)
        self.facts: dict[ir.Value, Facts] = {}
        self.meetings: dict[tuple[Size, Size], None] = {}
        """Pairs of sizes that some node needs to be equal, or to broadcast."""
        self._main = model.graph
        self._lowest_offsets: dict[Size, int] = {}

    def __getitem__(self, value: ir.Value | None) -> Facts:
        if value is None:
            return Facts()
        found = self.facts.get(value)
        if found is None:
            found = self.facts[value] = self._declared(value)
        return found

    def _declared(self, value: ir.Value) -> Facts:
        if (tensor := constant(value)) is not None:
            return Facts.of_tensor(tensor)
        facts = Facts(value.dtype if isinstance(value.type, ir.TensorType) else None)
        if (
            facts.dtype is not None
            and value.shape is not None
            and value.is_graph_input()
            and value.graph is self._main
        ):
            facts.shape = tuple(_declared_size(value, axis, dim) for axis, dim in enumerate(value.shape))
        return facts

    def shape(self, value: ir.Value | None) -> Shape | None:
        return self[value].shape

    def small(self, value: ir.Value | None) -> Array | None:
        """A constant that is cheap to look at."""
        facts = self[value]
        return facts.array if facts.tensor is not None and facts.tensor.size <= SMALL_ELEMENTS else None

    def content(self, value: ir.Value | None) -> Array | None:
        """The elements of a small int64 tensor. Those that depend on data are unknowns of either sign."""
        facts = self[value]
        if facts.content is None and facts.dtype == ir.DataType.INT64:
            count = facts.count
            if count is not None and count <= CONTENT_ELEMENTS:
                known = facts.array
                sizes = (
                    [unknown("element", value, i, signed=True) for i in range(count)]
                    if known is None
                    else known.ravel().tolist()
                )
                facts.content = np.array(sizes, object).reshape(static(facts.shape))
        return facts.content

    def sizes(self, value: ir.Value | None) -> list[Size] | None:
        """A list of sizes, indices or axes."""
        found = self.small(value)
        if found is None or found.dtype.kind not in "iu":
            found = self.content(value)
        return None if found is None else list(found.ravel().tolist())

    def argument(self, node: ir.Node, name: str, index: int, default: Any = None) -> Any:
        """A list that older opsets give as an attribute and newer ones as an input. None if it is unknown."""
        if (listed := attribute(node, name)) is not None:
            return list(listed)
        value = operand(node, index)
        return default if value is None else self.sizes(value)

    def integers(self, node: ir.Node, name: str, index: int, default: Any = None) -> list[int] | None:
        """Like `argument`, but only if it is constant."""
        found = self.argument(node, name, index, default)
        return None if found is None or any(isinstance(size, Symbolic) for size in found) else list(found)

    def not_negative(self, size: Size) -> bool:
        offset = offset_of(size)
        return at_least(size, 0) or offset >= self._lowest_offsets.get(size - offset, offset + 1)

    def note_not_negative(self, node: ir.Node, sizes: Iterable[Size]) -> None:
        """`n - 2` is not negative if a node needs that, unless the node is in a branch that may not run."""
        for size in sizes if node.graph is self._main else ():
            if isinstance(size, Symbolic) and not at_least(size, 0):
                offset = offset_of(size)
                self._lowest_offsets[size - offset] = min(
                    offset, self._lowest_offsets.get(size - offset, offset)
                )


def static(shape: Shape | None) -> tuple[int, ...]:
    """For a shape that is known to be fixed."""
    return tuple(size for size in shape or () if isinstance(size, int))


def _declared_size(value: ir.Value, axis: int, dim: int | ir.SymbolicDim) -> Size:
    if isinstance(dim, int):
        return dim if dim >= 0 else unknown("axis", value, axis)
    return unknown("axis", value, axis) if (dim.value or "") in _UNNAMED else unknown("named", dim.value)
