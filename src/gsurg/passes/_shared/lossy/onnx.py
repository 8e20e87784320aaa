"""What the lossy passes ask of an ONNX graph."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from gsurg.passes._shared.lossy.keep import Label
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.dtypes import Types, element_types
from gsurg.surgery.graph.onnx.graphs import name_of, op
from gsurg.surgery.graph.onnx.rows import scope_of
from gsurg.surgery.graph.onnx.tensors import ConvertedTensor
from gsurg.surgery.verify.gauge import Decisions

SPARED = "gsurg.float32"
"""The metadata key of a node that `fp16` kept wide for its budget."""
_ROUNDINGS = frozenset({"Round", "Ceil", "Floor", "ArgMax", "ArgMin", "TopK"})
_COMPARISONS = frozenset({"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"})
_PRODUCTS = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "LSTM", "GRU", "RNN"})


def label(node: ir.Node) -> Label:
    return Label(node.name or name_of(node.outputs[0]), op(node), scope_of(node))


def nodes_of(graph: ir.Graph) -> Iterator[ir.Node]:
    """In an order in which they can run: the nodes of a subgraph come before the node that holds it."""
    for node in graph:
        for body in graphs.subgraphs(node):
            yield from nodes_of(body)
        yield node


def inline_products(model: ir.Model) -> bool:
    """Inlines the local functions if one holds a matrix product, whose type and weights depend on the call."""
    needed = any(op(node) in _PRODUCTS for f in model.functions.values() for node in nodes_of(f.graph))
    if needed:
        InlinePass()(model)
    return needed


def is_float(dtype: ir.DataType | None) -> bool:
    return dtype is not None and dtype.is_floating_point()


def makes_whole(node: ir.Node, types: Types) -> bool:
    """Whether it rounds real numbers, or picks among them."""
    is_cast = op(node) in ("Cast", "CastLike") and node.outputs[0] in types
    rounds = op(node) in _ROUNDINGS or (is_cast and not is_float(types[node.outputs[0]]))
    return rounds and node.inputs[0] is not None and is_float(types.get(node.inputs[0]))


def decisions(graph: ir.Graph) -> Decisions:
    types = element_types(graph)
    behind_whole = _behind_whole_outputs(graph, types)
    results, grounds = [], []
    for node in graph:
        if node in behind_whole or makes_whole(node, types):
            results.append(name_of(node.outputs[-1]))
        if node in behind_whole:
            grounds += [v for v in node.inputs if v is not None and is_float(types.get(v)) and v.producer()]
    return Decisions(results, [name_of(v) for v in dict.fromkeys(grounds) if graphs.constant(v) is None])


def _behind_whole_outputs(graph: ir.Graph, types: Types) -> set[ir.Node]:
    """The last nodes with real numbers on the way to each output of whole ones."""
    real = [value for value, dtype in types.items() if is_float(dtype)]
    nodes = graphs.ancestors(graph.outputs, stop=real)
    return {
        node
        for node in nodes
        if makes_whole(node, types)
        or (op(node) in _COMPARISONS and node.inputs[0] is not None and is_float(types.get(node.inputs[0])))
    }


def lazily(compute: Callable[[], Any], dtype: ir.DataType, shape: Iterable[int]) -> ir.TensorProtocol:
    """A tensor that is computed whenever it is read, so that only one is in memory at a time."""
    return ir.LazyTensor(lambda: ir.Tensor(compute(), dtype), dtype, ir.Shape(list(shape)))


def add_cast(value: ir.Value, to: ir.DataType, name: str, names: graphs.Names) -> ir.Value:
    """Right after the value is computed, so that all its readers can take the result."""
    assert value.graph is not None
    result = Builder(value.graph, names).after(value).op("Cast", value, to=int(to))
    result.name, result.type, result.shape = name, ir.TensorType(to), value.shape
    return result


def cast_input(value: ir.Value, dtype: ir.DataType, names: graphs.Names) -> None:
    """Gives a graph input another type, while its readers still get the one that they had."""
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


def cast_output(value: ir.Value, dtype: ir.DataType, names: graphs.Names) -> None:
    """Puts the value, in another type, in its own place among the graph's outputs."""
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
