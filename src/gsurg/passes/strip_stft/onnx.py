"""`strip-stft` on ONNX."""

import onnx_ir as ir

from gsurg.passes._shared.cutting import keep_between
from gsurg.passes.strip_stft.search import find, record
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import values_of
from gsurg.surgery.run.context import PassContext


def run(model: ir.Model, context: PassContext, *, at: str) -> None:
    source, value, step = find(context.program.succeeded_by(model), context, at)
    graph, place = model.graph, list(model.graph.inputs).index(source)
    others = [each for each in graph.inputs if each is not source]
    if value.is_graph_output():  # the front end is the whole model, and its output needs a node
        result = Builder(graph).at_end("features").op("Identity", value)
        result.name, result.type, result.shape = value.name, value.type, value.shape
        value.name = f"{value.name}_features"
        graph.outputs[:] = [result if each is value else each for each in graph.outputs]
    fed = keep_between(model, context, [value], list(graph.outputs))[0]
    if all(each.name != "features" for each in values_of(graph)):
        fed.name = "features"
    step |= {"output": fed.name, "keep_input": source.is_graph_input()}
    graph.inputs[:] = [*others[:place], fed, *others[place:]]
    if step["keep_input"]:
        graph.inputs.append(source)
    record(step, context)
