"""Queries and casts that the lossy passes need on an ONNX graph."""

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from gsurg.passes._shared.lossy.keep import Label
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.graphs import name_of, op
from gsurg.surgery.graph.onnx.rows import scope_of
from gsurg.surgery.graph.onnx.tensors import ConvertedTensor

SPARED = "gsurg.float32"
"""The metadata key that marks a node which `fp16` kept in float32 for its budget."""
_PRODUCTS = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "LSTM", "GRU", "RNN"})


def label(node: ir.Node) -> Label:
    return Label(node.name or name_of(node.outputs[0]), op(node), scope_of(node))


def nodes_of(graph: ir.Graph) -> Iterator[ir.Node]:
    """Yield all nodes in topological order. A subgraph's nodes come before the node that holds it."""
    for node in graph:
        for body in graphs.subgraphs(node):
            yield from nodes_of(body)
        yield node


def inline_products(model: ir.Model) -> bool:
    """Inline the local functions if one holds a matrix product, whose weights depend on the call."""
    needed = any(op(node) in _PRODUCTS for f in model.functions.values() for node in nodes_of(f.graph))
    if needed:
        graphs.inline_functions(model)
    return needed


def is_float(dtype: ir.DataType | None) -> bool:
    return dtype is not None and dtype.is_floating_point()


def add_cast(value: ir.Value, to: ir.DataType, name: str, names: graphs.Names) -> ir.Value:
    """Insert a Cast right after a value is computed, so that all its readers can use the result."""
    assert value.graph is not None
    result = Builder(value.graph, names).after(value).op("Cast", value, to=int(to))
    result.name, result.type, result.shape = name, ir.TensorType(to), value.shape
    return result


def with_ports(model: ir.Model, dtypes: Mapping[str, ir.DataType | None]) -> ir.Model:
    """Return a copy whose named inputs and outputs have these types, and whose inside computes as before."""
    model = graphs.clone(model)
    graph, names = model.graph, graphs.Names(model.graph)
    for name, value in {name_of(port): port for port in (*graph.inputs, *graph.outputs)}.items():
        if (dtype := dtypes.get(name)) is not None and dtype != value.dtype:
            (_cast_input if value.is_graph_input() else _cast_output)(value, dtype, names)
    return model


def _cast_input(value: ir.Value, dtype: ir.DataType, names: graphs.Names) -> None:
    """Give a graph input another type, and cast it back for its readers."""
    inner = value.dtype
    assert inner is not None
    value.dtype = dtype
    if value.const_value is not None:
        value.const_value = ConvertedTensor(value.const_value, dtype)
    idle = [
        node for node in value.consumers() if op(node) == "Cast" and graphs.attribute(node, "to") == dtype
    ]
    if uses := [use for use in value.uses() if use.node not in idle]:
        cast = add_cast(value, inner, names.fresh(f"{value.name}_inner"), names)
        for node, index in uses:
            node.replace_input_with(index, cast)
    for node in idle:
        if not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(value)
            graphs.detach(node)


def _cast_output(value: ir.Value, dtype: ir.DataType, names: graphs.Names) -> None:
    """Replace a graph output by its cast to another type, under the same name."""
    graph, name, maker = value.graph, name_of(value), value.producer()
    assert graph is not None
    value.name = names.fresh(f"{name}_inner")
    result = maker.inputs[0] if maker is not None and op(maker) == "Cast" else None
    if result is None or result.dtype != dtype or result.producer() is None or result.is_graph_output():
        result = add_cast(value, dtype, name, names)
    result.name, result.shape, result.doc_string = name, value.shape, value.doc_string
    for index, output in enumerate(graph.outputs):
        if output is value:
            graph.outputs[index] = result
    remove_unused([value])
