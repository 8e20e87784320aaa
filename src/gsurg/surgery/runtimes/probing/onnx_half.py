"""Makes onnxruntime round every float16 value, as hardware that computes in half precision does.

On a CPU it runs chains of float16 operators in float32 and rounds only at their end, which hides overflow
and most of the loss.
"""

from collections.abc import Set

import onnx
import onnx_ir as ir

from gsurg.surgery.formats.onnx.skeleton import proto_subgraphs
from gsurg.surgery.graph.onnx.dtypes import TYPE_ATTRIBUTES, element_types
from gsurg.surgery.graph.onnx.graphs import CONTAINER_OPS, all_graphs, name_of, nested_graphs, values_of
from gsurg.surgery.runtimes.probing.onnx_noise import ProtoWriter

_HALF = ir.DataType.FLOAT16
_EXACT_OPS = CONTAINER_OPS | {"OptionalGetElement", "Constant", "If", "Loop", "Scan"}


def half_values(model: ir.Model) -> set[str]:
    """Find the computed values that are float16. If there are any, add those whose type is unknown."""
    if not any(map(_names_half, all_graphs(model))):
        return set()
    roots = [model.graph, *(function.graph for function in model.functions.values())]
    types = {value: dtype for root in roots for value, dtype in element_types(root).items()}
    if _HALF not in types.values():
        return set()
    computed = (v for root in roots for graph in nested_graphs(root) for node in graph for v in node.outputs)
    return {name_of(v) for v in computed if v.name and types.get(v) in (None, _HALF)}


def _names_half(graph: ir.Graph) -> bool:
    """Tell whether anything in the graph could give a value that type. This is far quicker than inferring types."""
    for attribute in (each for node in graph for each in node.attributes.values()):
        is_type = attribute.name in TYPE_ATTRIBUTES and (attribute.is_ref() or attribute.value == _HALF)
        if is_type or getattr(attribute.value, "dtype", None) == _HALF:
            return True
    return any(
        (value if value.const_value is None else value.const_value).dtype == _HALF
        for value in values_of(graph)
    )


def force_rounding(body: onnx.GraphProto | onnx.FunctionProto, values: Set[str]) -> None:
    """Pass each of these values through two Identity nodes, which onnxruntime does run in float16.

    One would not do: a lone float16 node between widened ones is widened with them.
    """
    nodes: list[onnx.NodeProto] = []
    for node in body.node:
        for subgraph in proto_subgraphs(node):
            force_rounding(subgraph, values)
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in values and node.op_type not in _EXACT_OPS:
                write = ProtoWriter(f"half::{name}")
                node.output[index] = f"gsurg::unrounded::{name}"
                write.add("Identity", write.add("Identity", node.output[index]), output=name)
                nodes += write.nodes
    del body.node[:]
    body.node.extend(nodes)
