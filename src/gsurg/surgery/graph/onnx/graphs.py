"""Small questions about an onnx-ir graph, and small edits to it."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

RANDOM_OPS = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
)
CONTAINER_OPS = frozenset(
    {"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap"}
    | {"SplitToSequence", "Optional"}
)
"""The operators whose result is a sequence or an optional, and no tensor."""
_LITERAL_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}
_GRAPH, _GRAPHS, _TENSOR = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS, ir.AttributeType.TENSOR


def op(node: ir.Node | None) -> str:
    """Return the operator's name, as `domain::name` unless it is a standard one."""
    if node is None:
        return ""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def name_of(value: ir.Value | None) -> str:
    return "" if value is None else value.name or ""


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """Return an optional input of the node, or None if it is left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def constant(value: ir.Value | None) -> ir.TensorProtocol | None:
    """Return the tensor behind an initializer or a Constant node. An input with a default is not constant."""
    if value is None:
        return None
    node = value.producer()
    if node is None:
        return None if value.is_graph_input() else value.const_value
    if node.op_type != "Constant" or node.domain:
        return None
    for name, literal in node.attributes.items():
        if literal.is_ref():
            return None
        if name == "value":
            tensor: ir.TensorProtocol = literal.value  # as_tensor() would check its type, at 30 µs
            return tensor if literal.type is _TENSOR else None
        if name in _LITERAL_TYPES:
            return ir.Tensor(np.array(literal.value, _LITERAL_TYPES[name]))
    return None


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in node.attributes.values():
        if attribute.type is _GRAPH and not attribute.is_ref():
            found.append(attribute.value)
        elif attribute.type is _GRAPHS and not attribute.is_ref():
            found += attribute.value
    return found


def capturing_subgraphs(node: ir.Node) -> list[ir.Graph]:
    """Return the node's subgraphs if they may read values of the graphs around them.

    Only control flow promises that. Other operators, such as FlexAttention, run theirs as functions.
    """
    return subgraphs(node) if op(node) in ("If", "Loop", "Scan", "SequenceMap") else []


def nested_graphs(
    graph: ir.Graph, inside: Callable[[ir.Node], list[ir.Graph]] = subgraphs
) -> Iterator[ir.Graph]:
    """Yield the graph itself, then the subgraphs of its nodes at every depth."""
    yield graph
    for node in graph:
        for subgraph in inside(node):
            yield from nested_graphs(subgraph, inside)


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    yield from nested_graphs(model.graph)
    for function in model.functions.values():
        yield from nested_graphs(function.graph)


def values_of(graph: ir.Graph) -> Iterator[ir.Value]:
    """Yield the values that the graph itself defines, without those of its subgraphs."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from node.outputs


def reads(node: ir.Node) -> list[ir.Value]:
    """Return the node's inputs, and the values that its subgraphs capture from outside."""
    found = [value for value in node.inputs if value is not None]
    for subgraph in subgraphs(node):
        own = set(values_of(subgraph))
        found += dict.fromkeys(v for inner in subgraph for v in reads(inner) if v not in own)
    return found


def ancestors(values: Iterable[ir.Value], stop: Iterable[ir.Value] = ()) -> set[ir.Node]:
    """Return the nodes that compute `values`, looking no further back than the `stop` values."""
    pending, seen = list(values), set(stop)
    nodes: set[ir.Node] = set()
    while pending:
        value = pending.pop()
        node = value.producer()
        if value not in seen and node is not None and node not in nodes:
            nodes.add(node)
            pending += reads(node)
        seen.add(value)
    return nodes


def detach(node: ir.Node) -> None:
    """Take a node out of its graph, and out of the users of every value that it reads."""
    for subgraph in subgraphs(node):
        for inner in list(subgraph):
            detach(inner)
    node.resize_inputs(0)
    if node.graph is not None:
        node.graph.remove(node)


def redirect(old: ir.Value, new: ir.Value) -> bool:
    """Make the nodes that read `old` read `new`, leaving graph outputs alone. Tell whether there were any."""
    uses = old.uses() if old is not new else ()
    for node, index in uses:
        node.replace_input_with(index, new)
    return bool(uses)


def inherit(new: ir.Value, old: ir.Value) -> None:
    """Give `new` the name, type, shape and annotations of `old`."""
    new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
    new.metadata_props.update(old.metadata_props)


def replace_value(old: ir.Value, new: ir.Value) -> None:
    """Put `new` in the place of `old`, under its name. The caller removes whatever computes `old`."""
    inherit(new, old)
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def inline_functions(model: ir.Model) -> ir.Model:
    """Replace each call of one of the model's functions by its body, in place."""
    if model.functions:
        from onnx_ir.passes.common import InlinePass  # few models need it, so it is not imported at start-up

        InlinePass()(model)
    return model


def clone(model: ir.Model) -> ir.Model:
    """Copy a model. The copy shares only the tensors."""
    duplicate = model.clone()
    for graph in all_graphs(duplicate):
        for value in values_of(graph):
            # Model.clone shares type objects, and setting `dtype` changes them in place.
            if type(kind := value.type) is ir.TensorType:
                value.type = ir.TensorType(kind.dtype, denotation=kind.denotation)
            else:
                value.type = copy.deepcopy(kind)
    return duplicate


class Names:
    """Hands out value and node names that are unique across a graph and its subgraphs."""

    def __init__(self, graph: ir.Graph) -> None:
        self._taken: set[str | None] = set()
        self._next: dict[str, int] = {}
        for each in nested_graphs(graph):
            self._taken.update(value.name for value in values_of(each))
            self._taken.update(node.name for node in each)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._next[wanted] = self._next.get(wanted, 0) + 1
            name = f"{wanted}_{self._next[wanted]}"
        self._taken.add(name)
        return name
