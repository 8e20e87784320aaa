"""What the lossy passes ask of a torch program."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes._shared.lossy.keep import Label
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import clone, drop_unused, fake_mode
from gsurg.surgery.private_api.torch import map_example_inputs, pytree
from gsurg.surgery.verify.gauge import Decisions

CASTS = frozenset({"to", "_to_copy", "type_as"})
_ROUNDINGS = frozenset({"round", "ceil", "floor", "trunc"})


def label(node: Node) -> Label:
    return Label(node.name, nodes.op(node), nodes.scope_of(node))


def dtype_of(node: Any) -> Any:
    """None unless it is a node that holds one tensor."""
    return nodes.example(node).dtype if isinstance(node, Node) and nodes.is_tensor(node) else None


def is_float(node: Any) -> bool:
    return bool((dtype := dtype_of(node)) is not None and dtype.is_floating_point)


def decisions(program: ExportedProgram) -> Decisions:
    names = Interface.of(program).names(program)
    behind_whole = nodes.ancestors(nodes.user_outputs(program), is_float)
    results, grounds = [], []
    for node in program.graph.nodes:
        if node.op != "call_function" or not (node.args and is_float(node.args[0]) and nodes.is_tensor(node)):
            continue
        if not is_float(node) and node in behind_whole:
            results.append(names[node])
            grounds.append(names[node.args[0]])
        elif nodes.op(node) in _ROUNDINGS or (nodes.op(node) in CASTS and not is_float(node)):
            results.append(names[node])
    return Decisions(results, list(dict.fromkeys(grounds)))


def retype(program: ExportedProgram, node: Node, old: tuple[Any, ...], new: Any) -> None:
    """Changes what the node says of its value, and any type among its arguments."""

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
    """Right after the value is there, so that all its readers can take the result."""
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
    """A copy whose inputs, then outputs, have these types, while the inside computes as before."""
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
        # A cast back to the narrow type that a value has just come from.
        if nodes.op(node) == "_to_copy" and nodes.op(middle := node.args[0]) == "_to_copy":
            source = middle.args[0]
            if (
                dtype_of(middle) == torch.float32
                and is_float(node)
                and dtype_of(source) == dtype_of(node) != torch.float64
            ):
                node.replace_all_uses_with(source)
    drop_unused(program)
    match_examples(program)
    return program


def port_types(program: ExportedProgram) -> list[Any]:
    return [dtype_of(node) for node in (*nodes.user_inputs(program), *nodes.user_outputs(program))]


def match_examples(program: ExportedProgram) -> None:
    """Gives the example inputs, which are saved with the program, the types that its inputs now have."""
    if program.example_inputs is not None:
        dtypes = (dtype_of(node) for node in nodes.user_inputs(program) if nodes.is_tensor(node))
        map_example_inputs(program, lambda each: each.to(next(dtypes)))


def drop_type_assertions(program: ExportedProgram) -> None:
    """torch puts one before each cast, and it holds the value to the type that it was traced with."""
    for node in list(nodes.calls(program.graph_module)):
        if nodes.op(node) == "_assert_tensor_metadata":
            node.graph.erase_node(node)
