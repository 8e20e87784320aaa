"""Splits a model into graphs that share nothing but constants, and puts such graphs together again."""

from collections.abc import Collection

import onnx_ir as ir

from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import Names, clone, name_of, values_of


def part_of(model: ir.Model, inputs: Collection[str], outputs: Collection[str]) -> ir.Model:
    """Return a copy with only these inputs and outputs."""
    graph = (part := clone(model)).graph
    graph.outputs[:] = [value for value in graph.outputs if value.name in outputs]
    graph.inputs[:] = [value for value in graph.inputs if value.name in inputs]
    prune(graph)
    return part


def put_in_front(first: ir.Model, model: ir.Model) -> None:
    """Move all of one model into another. A constant that both have gets another name in the second."""
    source, graph = first.graph, model.graph
    taken, names = (
        {name_of(value) for value in values_of(source)} | {node.name for node in source},
        Names(graph),
    )

    def unused(name: str | None) -> str | None:
        while name and name in taken:
            name = names.fresh(name)
        return name

    for value in list(values_of(graph)):
        value.name = unused(value.name)
    for node in graph:
        node.name = unused(node.name)

    inputs, outputs, stored = list(source.inputs), list(source.outputs), list(source.initializers.values())
    nodes, own = list(source), next(iter(graph))
    source.inputs.clear()
    source.outputs.clear()
    source.initializers.clear()
    source.remove(nodes)
    graph.inputs[:0] = inputs
    for value in stored:
        graph.initializers.add(value)
    graph.insert_before(own, nodes)
    graph.outputs[:0] = outputs
    model.functions.update(first.functions)
