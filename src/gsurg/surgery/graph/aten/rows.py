"""Describes a program's nodes as the plain rows that lineage and reports read."""

import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils.weak import WeakTensorKeyDictionary

from gsurg.surgery.graph.aten import nodes, state
from gsurg.surgery.graph.aten.interface import Interface, port
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.private_api.torch import schema_of

_SHOWN_ELEMENTS = 8  # enough for a shape or a padding, and still one line
_weight_serials = itertools.count()
_serial_of = WeakTensorKeyDictionary()


def rows_of(program: ExportedProgram, interface: Interface) -> list[Row]:
    """Describe each operator as a row. Each output gets a further row, which gives the value its outside name."""
    names = interface.names(program)
    constants = {node: describe_tensor(tensor) for node, tensor in nodes.weights(program).items()}
    rows = _rows(program.graph_module, names, constants, interface.symbols(program))
    updated = {node.name: names[placeholder] for placeholder, node in state.updates(program).items()}
    for row in rows:
        if row.name in updated:
            row.attributes["updates"] = updated[row.name]
    for output, node in zip(interface.signature(program).outputs, nodes.user_outputs(program), strict=True):
        fixed = {names[node]: constants[node]} if node in constants else {}
        where = nodes.scope_of(node), nodes.source_of(node)
        row = Row(output.name, "output", {}, [names[node]], [output.name], [str(output)], fixed, *where)
        rows.append(row)
    return rows


def _rows(
    module: GraphModule, names: Mapping[Node, str], constants: Mapping[Node, str], symbols: Any
) -> list[Row]:
    rows = []
    for node in module.graph.nodes:
        if node.op != "call_function":
            continue
        inputs = [each for each in node.all_input_nodes if each.op != "get_attr"]
        bodies = nodes.bodies(node)
        rows.append(
            Row(
                name=node.name,
                op=nodes.op(node),
                attributes=_attributes(node, inputs, bodies),
                inputs=[names.get(each, each.name) for each in inputs],
                outputs=[names.get(node, node.name)],
                types=[_type(nodes.example(node), symbols)],
                constants={names[each]: constants[each] for each in inputs if each in constants},
                scope=nodes.scope_of(node),
                source=nodes.source_of(node),
                body=[row for body in bodies.values() for row in _rows(body, {}, {}, symbols)],
            )
        )
    return rows


def _attributes(node: Node, inputs: list[Node], bodies: Mapping[Node, GraphModule]) -> dict[str, Any]:
    """Return the arguments by name. Another node's value is written by its place among the inputs, as `%0`."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, Node) and value in bodies:  # its rows do not say which of its values it returns
            graph = bodies[value].graph
            taken = ", ".join(each.name for each in graph.find_nodes(op="placeholder"))
            return f"{value.target}({taken}) -> {graph.output_node().args[0]}"
        if isinstance(value, Node):
            return f"%{inputs.index(value)}" if value in inputs else value.target
        return value if value is None or isinstance(value, int | float | str) else str(value)

    schema = schema_of(node.target)
    keys = [each.name for each in schema.arguments] if schema else map(str, range(len(node.args)))
    return {key: plain(value) for key, value in (*zip(keys, node.args, strict=False), *node.kwargs.items())}


def _type(value: Any, symbols: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return ""
    described = port("", value, symbols)
    return f"complex {described}" if value.is_complex() else str(described)


def describe_tensor(tensor: Any) -> str:
    """Describe a weight so that equal texts mean equal tensors: a small one by content, a large one by identity."""
    if not isinstance(tensor, torch.Tensor):
        return type(tensor).__name__
    kind = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    if tensor.numel() <= _SHOWN_ELEMENTS:
        return f"{kind}={tensor.tolist()}"
    return f"{kind} weight {_serial_of.setdefault(tensor, next(_weight_serials))}"
