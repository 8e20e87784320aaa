"""The `fp32` pass on ONNX models."""

import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import SPARED, nodes_of, with_ports
from gsurg.passes._shared.lossy.ports import bridge_types
from gsurg.passes.fp32.check import check
from gsurg.surgery.graph.onnx import graphs, tensors
from gsurg.surgery.graph.onnx.dtypes import TYPE_ATTRIBUTES, element_types
from gsurg.surgery.graph.onnx.graphs import name_of, op
from gsurg.surgery.run.context import PassContext

FLOAT = ir.DataType.FLOAT
NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def run(model: ir.Model, context: PassContext, *, keep_io: bool) -> ir.Model | None:
    model = graphs.clone(model)
    graph = model.graph
    declared = {name_of(value): value.dtype for value in (*graph.inputs, *graph.outputs)}
    if not _widen(model):
        context.note("found nothing in float16 or bfloat16")
        return None
    _drop_idle_casts(graph)
    as_declared = with_ports(model, declared)
    check(context.program.succeeded_by(as_declared), context)
    if keep_io:
        return as_declared
    bridge_types(context, context.program.succeeded_by(model).signature())
    return model


def _widen(model: ir.Model) -> bool:
    """Make every float16 and bfloat16 tensor, value and cast float32. Return whether there was any."""
    found = False
    for tensor, replace in tensors.slots(model):
        if tensor.dtype in NARROW:
            replace(tensors.ConvertedTensor(tensor, FLOAT))
            found = True
    for graph in graphs.all_graphs(model):
        for value in graphs.values_of(graph):
            if value.dtype in NARROW:
                value.dtype, found = FLOAT, True
        for node in graph:
            node.metadata_props.pop(SPARED, None)
            for name in TYPE_ATTRIBUTES:
                if not node.domain and graphs.attribute(node, name) in NARROW:
                    node.attributes[name], found = ir.AttrInt64(name, FLOAT), True
    return found


def _drop_idle_casts(graph: ir.Graph) -> None:
    types = element_types(graph)
    for node in list(nodes_of(graph)):
        if op(node) != "Cast" or (source := node.inputs[0]) is None:
            continue
        result = node.outputs[0]
        if types.get(source) != FLOAT or types.get(result) != FLOAT:
            continue
        if source.graph is not node.graph or source.is_graph_input() or source.is_graph_output():
            if result.is_graph_output():
                continue
        elif result.is_graph_output() or name_of(source) == f"{result.name}_fp16":
            source.name, result.name = result.name, None
            source.type, source.shape, source.doc_string = result.type, result.shape, result.doc_string
        result.replace_all_uses_with(source, replace_graph_outputs=True)
        graphs.detach(node)
