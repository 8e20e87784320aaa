"""Queries and casts that the lossy passes need on a torch program."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes._shared.lossy.keep import Label
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.rebuild import clone, drop_unused, fake_mode
from gsurg.surgery.private_api.torch import map_example_inputs, pytree

CASTS = frozenset({"to", "_to_copy", "type_as"})


def label(node: Node) -> Label:
    return Label(node.name, nodes.op(node), nodes.scope_of(node))


def dtype_of(node: Any) -> Any:
    """Return a node's element type, or None unless it holds exactly one tensor."""
    return nodes.example(node).dtype if isinstance(node, Node) and nodes.is_tensor(node) else None


def is_float(node: Any) -> bool:
    return bool((dtype := dtype_of(node)) is not None and dtype.is_floating_point)


def retype(program: ExportedProgram, node: Node, old: tuple[Any, ...], new: Any) -> None:
    """Change the `old` types to `new`, in a node's recorded value and in its arguments."""

    def changed(item: Any) -> Any:
        if isinstance(item, torch.Tensor) and item.dtype in old:
            with fake_mode(program), torch.no_grad():
                return item.to(new)
        return new if isinstance(item, torch.dtype) and item in old else item

    if "val" in node.meta:
        node.meta["val"] = pytree.tree_map(changed, node.meta["val"])
        node.meta.pop("tensor_meta", None)
    node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), changed)


def add_cast(program: ExportedProgram, node: Node, dtype: Any) -> Node:
    """Insert a cast right after a value is computed, so that all its readers can use the result."""
    graph = node.graph
    with graph.inserting_after(graph.find_nodes(op="placeholder")[-1] if node.op == "placeholder" else node):
        name = f"{node.name}_{str(dtype).removeprefix('torch.')}"
        cast = graph.create_node(
            "call_function", torch.ops.aten._to_copy.default, (node,), {"dtype": dtype}, name
        )
    with fake_mode(program), torch.no_grad():
        cast.meta = {"val": nodes.example(node).to(dtype)}
    cast.meta |= nodes.provenance(node)
    return cast


def with_ports(program: ExportedProgram, dtypes: Sequence[Any]) -> ExportedProgram:
    """Return a copy whose inputs, then outputs, have these types, and whose inside computes as before."""
    program = clone(program)
    inputs = nodes.user_inputs(program)
    for node, dtype in zip(inputs, dtypes, strict=False):
        if (inner := dtype_of(node)) != dtype:
            readers = list(node.users)
            retype(program, node, (inner,), dtype)
            cast = add_cast(program, node, inner)
            for reader in readers:
                reader.replace_input_with(node, cast)
    result = program.graph.output_node()
    outputs = nodes.user_outputs(program)
    for node, dtype in dict(zip(outputs, dtypes[len(inputs) :], strict=True)).items():
        if dtype_of(node) != dtype:
            result.replace_input_with(node, add_cast(program, node, dtype))
    for node in list(program.graph.nodes):
        # Drop a cast back to the narrow type that a value has just been widened from.
        if nodes.op(node) == "_to_copy" and nodes.op(middle := node.args[0]) == "_to_copy":
            source = middle.args[0]
            is_round_trip = is_float(node) and dtype_of(source) == dtype_of(node) != torch.float64
            if is_round_trip and dtype_of(middle) == torch.float32:
                node.replace_all_uses_with(source)
    drop_unused(program)
    match_examples(program)
    return program


def port_types(program: ExportedProgram) -> list[Any]:
    return [dtype_of(node) for node in (*nodes.user_inputs(program), *nodes.user_outputs(program))]


def match_examples(program: ExportedProgram) -> None:
    """Cast the example inputs, which are saved with the program, to the types that its inputs now have."""
    if program.example_inputs is not None:
        dtypes = (dtype_of(node) for node in nodes.user_inputs(program) if nodes.is_tensor(node))
        map_example_inputs(program, lambda each: each.to(next(dtypes)))


def drop_type_assertions(program: ExportedProgram) -> None:
    """Remove the assertions that torch puts before each cast, which pin a value to its traced type."""
    for node in list(nodes.calls(program.graph_module)):
        if nodes.op(node) == "_assert_tensor_metadata":
            node.graph.erase_node(node)
