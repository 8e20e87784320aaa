"""What is known about one value, and the questions that inference asks about a node's inputs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from gsurg.surgery.graph.onnx.analysis.sizes import Size, Symbolic, at_least, offset_of, unknown
from gsurg.surgery.graph.onnx.graphs import attribute, constant, operand

Array = NDArray[Any]
Shape = tuple[Size, ...]

SMALL_ELEMENTS = 1024
"""Rules read constants up to this size freely, so their arrays are cached; larger ones may be on disk."""
CONTENT_ELEMENTS = 64
"""Integer tensors up to this size are followed element by element: any list of sizes or pads fits."""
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
        """Return the number of elements, if it is fixed."""
        if self.shape is None or any(isinstance(size, Symbolic) for size in self.shape):
            return None
        return math.prod(size for size in self.shape if isinstance(size, int))

    def type_proto(self, spell: Callable[[Size], str | None] = lambda size: None) -> onnx.TypeProto:
        """Describe the type and shape for onnx's own functions. `spell` names the dynamic sizes."""
        dims = None if self.shape is None else [s if isinstance(s, int) else spell(s) for s in self.shape]
        return onnx.helper.make_tensor_type_proto(self.dtype, dims) if self.dtype else onnx.TypeProto()


class Knowledge:
    """The facts derived so far. Declared shapes count only for the model's inputs, since others are often stale."""

    def __init__(self, model: ir.Model) -> None:
        self.opset: int = model.opset_imports.get("", 0)
        self.facts: dict[ir.Value, Facts] = {}
        self.matched_sizes: dict[tuple[Size, Size], None] = {}
        """Pairs of sizes that some node needs to be equal, or to broadcast."""
        self._main = model.graph
        self._lowest_offsets: dict[Size, int] = {}
        """For a size `n`, the lowest `c` for which some node needs `n + c` to be at least 0."""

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
        is_input = value.is_graph_input() and value.graph is self._main
        if is_input and facts.dtype is not None and value.shape is not None:
            facts.shape = tuple(_declared_size(value, axis, dim) for axis, dim in enumerate(value.shape))
        return facts

    def shape(self, value: ir.Value | None) -> Shape | None:
        return self[value].shape

    def small(self, value: ir.Value | None) -> Array | None:
        """Return the value's array, if it is a constant of at most SMALL_ELEMENTS."""
        facts = self[value]
        return facts.array if facts.tensor is not None and facts.tensor.size <= SMALL_ELEMENTS else None

    def content(self, value: ir.Value | None) -> Array | None:
        """Return the elements of a small int64 tensor. Those that depend on data are signed unknowns."""
        facts = self[value]
        count = facts.count if facts.content is None and facts.dtype == ir.DataType.INT64 else None
        if count is not None and count <= CONTENT_ELEMENTS:
            unknowns = (unknown("element", value, index, signed=True) for index in range(count))
            sizes = list(unknowns) if facts.array is None else facts.array.tolist()
            facts.content = np.array(sizes, object).reshape(static(facts.shape))
        return facts.content

    def sizes(self, value: ir.Value | None) -> list[Size] | None:
        """Return the elements of a list of sizes, indices or axes."""
        found = self.small(value)
        if found is None or found.dtype.kind not in "iu":
            found = self.content(value)
        return None if found is None else list(found.ravel().tolist())

    def argument(self, node: ir.Node, name: str, index: int, default: Any = None) -> Any:
        """Return a list that is the attribute `name` in old opsets and the input `index` in new ones."""
        if (listed := attribute(node, name)) is not None:
            return list(listed)
        value = operand(node, index)
        return default if value is None else self.sizes(value)

    def integers(self, node: ir.Node, name: str, index: int, default: Any = None) -> list[int] | None:
        """Return the list that `argument` does, but only if it is constant."""
        found = self.argument(node, name, index, default)
        return None if found is None or any(isinstance(size, Symbolic) for size in found) else list(found)

    def not_negative(self, size: Size) -> bool:
        offset = offset_of(size)
        return at_least(size, 0) or offset >= self._lowest_offsets.get(size - offset, offset + 1)

    def note_not_negative(self, node: ir.Node, sizes: Iterable[Size]) -> None:
        """Record that sizes such as `n - 2` are at least 0, unless the node may never run."""
        for size in sizes if node.graph is self._main else ():
            if isinstance(size, Symbolic) and not at_least(size, 0):
                offset = offset_of(size)
                base = size - offset
                self._lowest_offsets[base] = min(offset, self._lowest_offsets.get(base, offset))


def static(shape: Shape | None) -> tuple[int, ...]:
    """Return the sizes of a shape that is known to be fixed."""
    return tuple(size for size in shape or () if isinstance(size, int))


def _declared_size(value: ir.Value, axis: int, dim: int | ir.SymbolicDim) -> Size:
    if isinstance(dim, int):
        return dim if dim >= 0 else unknown("axis", value, axis)
    return unknown("axis", value, axis) if (dim.value or "") in _UNNAMED else unknown("named", dim.value)
