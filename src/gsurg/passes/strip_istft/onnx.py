"""`strip-istft` on ONNX."""

import onnx_ir as ir

from gsurg.passes._shared.istft_head import sizes
from gsurg.passes._shared.istft_head.head import Head
from gsurg.passes._shared.istft_head.search import HeadSearch
from gsurg.passes.strip_istft.filtered import all_heads
from gsurg.passes.strip_istft.report import record, require
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import Names, inline_functions, nested_graphs, values_of
from gsurg.surgery.run.context import PassContext


def run(model: ir.Model, context: PassContext, *, at: str) -> None:
    search = HeadSearch(context, at)
    heads = all_heads(search, program := context.program.succeeded_by(model), program)
    if not heads and model.functions:
        inline_functions(model)
        heads = all_heads(search, program := context.program.succeeded_by(model), program)
        if heads:
            context.note("inlined the model's functions, since the head was inside one")
    require(heads, search)

    names = Names(model.graph)
    for head in heads:
        _cut(model.graph, head, names)
        record(head, context)
    prune(model.graph)


def _cut(graph: ir.Graph, head: Head, names: Names) -> None:
    write, spec = Builder(graph, names).at_end("spec"), head.sources[0]
    if len(head.sources) > 1:
        spec = write.op("Concat", *head.sources, axis=head.axis)
    elif spec.is_graph_input() or spec.is_graph_output():
        spec = write.op("Identity", spec)
    _claim(graph, spec, "spec", names)
    spec.type, spec.shape = ir.TensorType(ir.DataType.from_numpy(head.examples[0].dtype)), _shape(graph, head)
    head.step["input"] = spec.name
    graph.outputs[:] = [spec if output is head.output else output for output in graph.outputs]

    if head.length is not None:
        source = next(value for value in graph.inputs if value.name == head.length.input)
        if head.length.axis is None:
            length = write.op("Identity", source)
            length.type, length.shape = source.type, source.shape
        else:
            length = write.op("Gather", write.op("Shape", source), write.integers(head.length.axis))
            length.type, length.shape = ir.TensorType(ir.DataType.INT64), ir.Shape([])
        _claim(graph, length, f"{spec.name}_length", names)
        head.step["length"] = length.name
        graph.outputs.append(length)


def _claim(graph: ir.Graph, value: ir.Value, name: str, names: Names) -> None:
    """Give `value` the name. An inner value that has it is renamed; if an input or output has it, add a suffix."""
    holder = next((v for each in nested_graphs(graph) for v in values_of(each) if v.name == name), None)
    if holder is value:
        return
    if holder is None or holder in graph.inputs or holder in graph.outputs:
        value.name = names.fresh(name)
    else:
        holder.name, value.name = names.fresh(name), name


def _shape(graph: ir.Graph, head: Head) -> ir.Shape:
    """Return the shape of the new output. A dynamic axis that follows an input's is named after it."""
    inputs = {value.name: value for value in graph.inputs}
    dims: list[int | str] = []
    for axis, role in enumerate(head.step["layout"]["axes"]):
        counts = [example.shape[axis] for example in head.examples]
        dim: int | str = counts[0] if len(set(counts)) == 1 else f"{head.step['output']}_{role}"
        if (found := sizes.multiple_of(counts, head.feeds)) and (shape := inputs[found[0].input].shape):
            followed = shape[found[0].axis or 0]
            if isinstance(followed, ir.SymbolicDim) and followed.value:
                dim = followed.value if found[1] == 1 else f"{found[1]}*{followed.value}"
        dims.append(dim)
    return ir.Shape(dims)
