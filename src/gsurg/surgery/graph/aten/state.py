"""Finds the state of a program: the buffers and parameters that one call changes, and the next call reads."""

from collections.abc import Iterator
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.private_api.torch import pytree, schema_of


def updates(program: ExportedProgram) -> dict[Node, Node]:
    """Map each placeholder that holds state to the node that gives its next value, in a functional program."""
    results = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    kinds = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION
    by_target = {spec.target: node for node, spec in results if spec.kind in kinds}
    return {
        node: by_target[spec.target] for node, spec in nodes.placeholders(program) if spec.target in by_target
    }


def written_in_place(program: ExportedProgram) -> set[Node]:
    """Return the placeholders of the weights that an in-place operator writes into, directly or through a view."""
    return _written(program.graph_module) & nodes.weights(program).keys()


def _written(module: GraphModule) -> set[Node]:
    written: set[Node] = set()
    for node in reversed(module.graph.nodes):
        if node.op == "call_function":
            operands = list(_written_operands(node, is_result_written=node in written))
            written.update(each for each in pytree.tree_leaves(operands) if isinstance(each, Node))
    return written


def _written_operands(node: Node, *, is_result_written: bool) -> Iterator[Any]:
    if schema := schema_of(node.target):
        for each in schema.arguments:
            if each.alias_info is not None and (each.alias_info.is_write or is_result_written):
                yield nodes.arguments(node).get(each.name)
    elif is_result_written and nodes.op(node) == "getitem":
        yield node.args[0]
    for body in nodes.bodies(node).values():
        # A subgraph's inputs are the last operands of the node that calls it.
        inputs, written = body.graph.find_nodes(op="placeholder"), _written(body)
        pairs = zip(reversed(inputs), reversed(pytree.tree_leaves(node.args)), strict=False)
        yield from (outer for inner, outer in pairs if inner in written)
