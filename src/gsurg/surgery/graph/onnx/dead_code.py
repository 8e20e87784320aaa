"""Removes the nodes and initializers that nothing reads."""

from collections import defaultdict
from collections.abc import Iterable

import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import name_of, reads, subgraphs, values_of


def prune(graph: ir.Graph) -> None:
    """Remove all of a graph's nodes and initializers that none of its outputs needs."""
    remove_unused(list(values_of(graph)))


def remove_unused(values: Iterable[ir.Value | None]) -> None:
    """Remove those of the values that nothing reads, and whatever only they needed."""
    dead = DeadCode()
    dead.collect(values)
    dead.remove_nodes()
    dead.remove_initializers()


def is_read(value: ir.Value) -> bool:
    """Tell whether the value is an output, or an input of a node that is in a graph."""
    return value.is_graph_output() or any(node.graph is not None for node, _ in value.uses())


class DeadCode:
    """Disconnects dead nodes at once and removes them in bulk, since each removal scans the graph's outputs."""

    def __init__(self) -> None:
        self.nodes: set[ir.Node] = set()
        self._still_in: dict[ir.Graph, list[ir.Node]] = defaultdict(list)
        self._initializers: set[ir.Value] = set()

    def collect(self, values: Iterable[ir.Value | None]) -> None:
        """Disconnect the producers of these values if nothing reads them, then their producers, and so on."""
        pending = [value for value in values if value is not None]
        while pending:
            value = pending.pop()
            if (node := value.producer()) is None:
                self._initializers.add(value)
            elif node not in self.nodes and not any(map(is_read, node.outputs)):
                pending += reads(node)
                self._disconnect(node)

    def remove_nodes(self) -> bool:
        """Take the disconnected nodes out of their graphs, and tell whether there were any."""
        by_graph, self._still_in = self._still_in, defaultdict(list)
        for graph, nodes in by_graph.items():
            graph.remove(nodes)
        return bool(by_graph)

    def remove_initializers(self) -> None:
        """Remove the initializers that `collect` reached and that are still unread."""
        for value in self._initializers:
            if (
                value.graph is not None
                and value.is_initializer()
                and not (value.is_graph_input() or is_read(value))
            ):
                del value.graph.initializers[name_of(value)]

    def _disconnect(self, node: ir.Node) -> None:
        for inner in (inner for graph in subgraphs(node) for inner in graph if inner not in self.nodes):
            self._disconnect(inner)
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
        self.nodes.add(node)
        if node.graph is not None:
            self._still_in[node.graph].append(node)
