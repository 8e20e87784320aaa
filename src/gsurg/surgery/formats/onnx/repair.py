"""Repairs the faults of exporters that keep a model from loading, or keep passes from extending it."""

import onnx_ir as ir

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dtypes import element_types
from gsurg.surgery.graph.onnx.graphs import all_graphs, name_of, nested_graphs, op, operand, reads, values_of

_INT64_INDICES = ("ScatterND", "GatherND")


def repair(model: ir.Model, label: str) -> list[str]:
    """Repair the model in place, and return a line for the user about each kind of repair."""
    lines = []
    _check_defined(model, label)
    if not _is_sorted(model.graph):
        try:
            model.graph.sort()
        except ValueError:
            raise InputError(f"{label} is not a valid ONNX model: it has a cycle. Export it again.") from None
        lines.append("the nodes were out of order; sorted them")
    if model.ir_version < 4:
        _raise_ir_version(model)
        lines.append("IR version 3 lists every weight as an input; raised it to 4 and made them constants")
    if count := _widen_indices(model):
        lines.append(
            f"{count} ScatterND or GatherND indices were int32, which ONNX forbids; cast them to int64"
        )
    for graph in all_graphs(model):
        graph.name = graph.name or "graph"
    return lines


def _check_defined(model: ir.Model, label: str) -> None:
    graphs = list(nested_graphs(model.graph))
    defined = {None, *(value for graph in graphs for value in values_of(graph))}
    for graph in graphs:
        for value in (*(value for node in graph for value in node.inputs), *graph.outputs):
            if value not in defined:
                raise InputError(
                    f"{label} is not a valid ONNX model: nothing computes {name_of(value)!r}. Export it again."
                )
    if not model.graph.outputs:
        raise InputError(f"{label} is not a valid ONNX model: it has no outputs. Export it again.")


def _is_sorted(graph: ir.Graph) -> bool:
    later = {value for node in graph for value in node.outputs}
    for node in graph:
        if not later.isdisjoint(reads(node)):
            return False
        later.difference_update(node.outputs)
    return True


def _raise_ir_version(model: ir.Model) -> None:
    model.ir_version = 4
    for value in [value for value in model.graph.inputs if value.is_initializer()]:
        model.graph.inputs.remove(value)


def _widen_indices(model: ir.Model) -> int:
    """Cast int32 indices, which torch's exporter writes for `istft`, `index_put` and `index_add`, to int64."""
    count = 0
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        if nodes := [node for graph in nested_graphs(root) for node in graph if op(node) in _INT64_INDICES]:
            types, builder = element_types(root), Builder(root)
            for node in nodes:
                if (indices := operand(node, 1)) is not None and types.get(indices) == ir.DataType.INT32:
                    node.replace_input_with(
                        1, builder.before(node).op("Cast", indices, to=int(ir.DataType.INT64))
                    )
                    count += 1
    return count
