"""What a rule works with: facts about values, and a way to write the nodes that replace its root."""

from collections.abc import Hashable, Iterator, Sequence

import onnx_ir as ir

from gsurg.surgery.graph.growth import Growth
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.facts import Array, Shape
from gsurg.surgery.graph.onnx.analysis.sizes import Size
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import is_read
from gsurg.surgery.graph.onnx.graphs import Names, constant, name_of, op
from gsurg.surgery.graph.onnx.rewrite.pool import Pool


class Sweep:
    """What one walk over one graph has met so far, all of which comes before the current node."""

    def __init__(self) -> None:
        self.visited: set[ir.Node] = set()
        self.twins: dict[Hashable, ir.Node] = {}
        """The first node with each operator, inputs and attributes."""
        self.holders: dict[Hashable, ir.Value] = {}
        """For the shape and elements of an integer tensor, a value that holds them."""
        self.measured: dict[Size, tuple[ir.Value, int]] = {}
        """For a size, a tensor and the axis that has it."""


class Editor(Builder):
    """A builder that also answers a rule's questions about the graph. Rules call it `g`."""

    def __init__(self, known: Analysis, pool: Pool, names: Names, dead: set[ir.Node], growth: Growth) -> None:
        super().__init__(pool.graph, names)
        self.known, self.growth, self._pool, self._dead = known, growth, pool, dead
        self.sweep = Sweep()
        self.root: ir.Node
        self.also_replaced: list[tuple[ir.Node, ir.Value]] = []
        """Other nodes that the rule replaces along with its root, each with its new output."""

    def start(self, root: ir.Node, sweep: Sweep) -> None:
        self.root, self.sweep, self.written, self.also_replaced = root, sweep, [], []

    def shape(self, value: ir.Value | None) -> Shape | None:
        return self.known.shape(value)

    def dtype(self, value: ir.Value | None) -> ir.DataType | None:
        return self.known[value].dtype

    def small(self, value: ir.Value | None) -> Array | None:
        return self.known.small(value)

    def scalar(self, value: ir.Value | None) -> float | None:
        """Return the number in a constant of one element, of any rank."""
        array = self.small(value)
        if array is None or array.size != 1 or array.dtype.kind not in "biuf":
            return None
        return float(array.item())

    def stored(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        """Return a constant that the file holds, but not one that folding chose to leave computed."""
        return constant(value)

    def producer(self, value: ir.Value | None, *op_types: str) -> ir.Node | None:
        node = None if value is None else value.producer()
        return node if op(node) in op_types else None

    def private_producer(self, value: ir.Value | None, *op_types: str) -> ir.Node | None:
        """Return the value's producer if it is in the root's graph and nothing else needs it."""
        node = self.producer(value, *op_types)
        if node is None or value is None or node.graph is not self.root.graph or value.is_graph_output():
            return None
        others = any(is_read(each) for each in node.outputs if each is not value)
        return node if len(value.consumers()) == 1 and not others else None

    def either_order(self, node: ir.Node) -> Iterator[tuple[ir.Value | None, ir.Value | None]]:
        """Yield the node's two inputs, and then swapped if the operator commutes."""
        first, second = node.inputs
        yield first, second
        if node.op_type in ("Add", "And", "Mul", "Or"):
            yield second, first

    def keeps_shape(self, node: ir.Node, value: ir.Value | None) -> bool:
        """Tell whether broadcasting with the node's other inputs leaves this input's shape as it is."""
        shape = self.shape(value)
        if shape is not None and shape == self.shape(node.outputs[0]):
            return True
        return all(self.shape(other) == () for other in node.inputs if other is not value)

    def holder(self, shape: tuple[int, ...], elements: Sequence[Size]) -> ir.Value | None:
        """Return an earlier integer tensor that has these elements."""
        found = self.sweep.holders.get((shape, tuple(elements)))
        return found if found is not None and self.is_alive(found) else None

    def is_alive(self, value: ir.Value) -> bool:
        return value.producer() not in self._dead

    def insert(self, node: ir.Node) -> None:
        """Hold the node back. The engine names and places it if the rule returns a replacement."""
        node.metadata_props.update(self.root.metadata_props)
        self.written.append(node)

    def _store(self, tensor: ir.TensorProtocol) -> ir.Value:
        return self._pool.add(tensor, f"{name_of(self.root.outputs[0])}_const")

    def take_over(self, graph: ir.Graph) -> list[ir.Value]:
        """Move a subgraph's nodes to where the root is, and return the values that were its outputs."""
        results, nodes = list(graph.outputs), [node for node in graph if node not in self._dead]
        graph.outputs.clear()
        graph.remove(nodes)
        for node in nodes:
            node.name = node.name and self.names.fresh(node.name)
            for value in node.outputs:
                value.name = value.name and self.names.fresh(value.name)
        self.written += nodes
        return [
            self.constant(value.const_value) if value.graph is graph and value.const_value else value
            for value in results
        ]
