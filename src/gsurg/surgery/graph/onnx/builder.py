"""The one way to write ONNX nodes and constants into a graph."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from gsurg.surgery.graph.onnx.graphs import Names, name_of, op
from gsurg.surgery.graph.onnx.schemas import input_positions
from gsurg.surgery.graph.onnx.tensors import is_weight

Input = ir.Value | NDArray[Any] | Sequence[int] | None
"""An array or a list of integers becomes a constant. None leaves out an optional input."""


class Builder:
    """Writes nodes in order, under unused names. `before`, `after`, `at_start` and `at_end` choose where.

    write = Builder(model.graph).before(node)
    y = write.op("Mul", write.op("Unsqueeze", x, axes=[1]), write.floats(0.5))
    """

    def __init__(self, graph: ir.Graph, names: Names | None = None) -> None:
        self.graph, self.names = graph, names or Names(graph)
        self.opset: int = graph.opset_imports.get("", 0)
        self.written: list[ir.Node] = []
        self._next: ir.Node | None = None
        self._previous: ir.Node | None = None
        self._stem, self._node_prefix = "value", "node_"
        self._metadata: Mapping[str, str] = {}

    def before(self, node: ir.Node) -> Self:
        """Return a builder whose nodes precede `node`, and are credited to its torch module."""
        stem = name_of(node.outputs[0])
        moved = self._moved(stem, f"{node.name or stem}_")
        moved._next, moved._metadata = node, node.metadata_props
        return moved

    def after(self, value: ir.Value) -> Self:
        """Return a builder whose nodes come as soon as `value` exists, so that all its readers can use them."""
        assert value.graph is not None
        moved = self._moved(name_of(value), f"node_{value.name}_")
        moved._previous = value.producer()
        moved._next = None if moved._previous else next(iter(value.graph), None)
        return moved

    def at_start(self, module: str) -> Self:
        """Return a builder whose nodes open the graph, as a module of this name."""
        moved = self._moved(module, f"/{module}/")
        moved._next = next(iter(self.graph), None)
        return moved

    def at_end(self, stem: str) -> Self:
        """Return a builder whose nodes close the graph, with names that start with `stem`."""
        return self._moved(stem, f"node_{stem}_")

    def named(self, stem: str) -> Self:
        """Start the names of all that this builder goes on to write with `stem`, and return it."""
        self._stem, self._node_prefix = stem, f"{stem}_"
        return self

    def _moved(self, stem: str, node_prefix: str) -> Self:
        moved = copy.copy(self)
        moved._stem, moved._node_prefix, moved._metadata = stem, node_prefix, {}
        moved.written, moved._next, moved._previous = [], None, None
        return moved

    def op(self, operator: str, *inputs: Input, **attributes: Any) -> ir.Value:
        """Write a node with one output, and return that. See `ops`."""
        return self.ops(operator, *inputs, outputs=1, **attributes)[0]

    def ops(self, operator: str, *inputs: Input, outputs: int, **attributes: Any) -> Sequence[ir.Value]:
        """Write a node, and return its outputs. `operator` is a standard name, or `domain::name`.

        Attributes that are None are left out. One that the graph's opset takes as an input, such as `axes`
        or `starts`, is written as that input, so one call serves every opset.
        """
        domain, _, op_type = operator.rpartition("::")
        given = {name: value for name, value in attributes.items() if value is not None}
        operands = dict(enumerate(inputs))
        if given and not domain:
            positions = input_positions(op_type, self.opset)
            operands |= {positions[name]: given.pop(name) for name in list(given) if name in positions}
        count = max((index + 1 for index, each in operands.items() if each is not None), default=0)
        values = [self._value(operands.get(index)) for index in range(count)]
        node = ir.node(op_type, values, given, domain=domain, num_outputs=outputs)
        self.insert(node)
        return node.outputs

    def copy(self, node: ir.Node, *inputs: Input, **attributes: Any) -> ir.Value:
        """Write the node's operator again on other inputs, with its attributes unless they are overridden."""
        return self.op(op(node), *inputs, **(dict(node.attributes) | attributes))

    def insert(self, node: ir.Node) -> None:
        """Name a new node and its outputs, and put it in place."""
        node.name = self.names.fresh(f"{self._node_prefix}{node.op_type}")
        if node.op_type != "Constant":
            node.metadata_props.update(self._metadata)
        for value in node.outputs:
            value.name = self.names.fresh(f"{self._stem}_{node.op_type.lower()}")
        if self._previous is not None:
            self._previous.append(node)
            self._previous = node
        elif self._next is not None:
            self._next.prepend(node)
        else:
            self.graph.append(node)
        self.written.append(node)

    def constant(self, data: Any, dtype: ir.DataType | None = None) -> ir.Value:
        """Write a tensor, an array or numbers as a constant."""
        if not isinstance(data, ir.TensorProtocol):
            data = ir.Tensor(np.asarray(data, None if dtype is None else dtype.numpy(), order="C"))
        return self._store(data)

    def _store(self, tensor: ir.TensorProtocol) -> ir.Value:
        # Before opset 9, a Constant node holds only floats.
        if is_weight(tensor) or (self.opset < 9 and not tensor.dtype.is_floating_point()):
            return self.initializer(tensor, self.names.fresh(f"{self._stem}_constant"))
        return self.op("Constant", value=tensor)

    def initializer(self, tensor: ir.TensorProtocol, name: str) -> ir.Value:
        """Add a tensor to the graph's initializers, under a name that the caller knows to be unused."""
        kind, shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        value = ir.Value(name=name, type=kind, shape=shape, const_value=tensor)
        self.graph.initializers.add(value)
        return value

    def integers(self, numbers: Any) -> ir.Value:
        return self._store(ir.Tensor(np.array(numbers, np.int64)))

    def floats(self, numbers: Any) -> ir.Value:
        return self._store(ir.Tensor(np.array(numbers, np.float32, order="C")))

    def slice(self, x: Input, axis: int, start: int, end: int) -> ir.Value:
        return self.op("Slice", x, starts=[start], ends=[end], axes=[axis])

    def reshape(self, x: Input, sizes: Input) -> ir.Value:
        """Reshape to computed sizes. A 0 among them means 0, but before opset 14 it copies the input's size."""
        return self.op("Reshape", x, sizes, allowzero=1 if self.opset >= 14 else None)

    def size(self, x: Input, axis: int) -> ir.Value:
        """Write the size of an axis, counted from the front, as a list of one."""
        return self.slice(self.op("Shape", x), 0, axis, axis + 1)

    def sizes(self, *sizes: int | ir.Value) -> ir.Value:
        """Join fixed sizes and computed lists of sizes into one list."""
        return self.op("Concat", *([each] if isinstance(each, int) else each for each in sizes), axis=0)

    def _value(self, given: Input) -> ir.Value | None:
        if given is None or isinstance(given, ir.Value):
            return given
        return self._store(ir.Tensor(given)) if isinstance(given, np.ndarray) else self.integers(given)
