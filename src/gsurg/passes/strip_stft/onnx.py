"""`strip-stft` on ONNX."""

import onnx_ir as ir

from gsurg.passes._shared.cutting import keep_between
from gsurg.passes.strip_stft.search import find, record
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import name_of, values_of
from gsurg.surgery.run.context import PassContext


def run(model: ir.Model, context: PassContext, *, at: str) -> None:
    source, found = find(context.program.succeeded_by(model), context, at)
    value = found.cut
    graph, place = model.graph, list(model.graph.inputs).index(source)
    others = [each for each in graph.inputs if each is not source]
    if value.is_graph_output():  # the front end is the whole model, and its output needs a node
        result = Builder(graph).at_end("features").op("Identity", value)
        result.name, result.type, result.shape = value.name, value.type, value.shape
        value.name = f"{value.name}_features"
        graph.outputs[:] = [result if each is value else each for each in graph.outputs]
    fed = keep_between(model, context, [value], list(graph.outputs))[0]
    taken = {each.name for each in values_of(graph) if each is not fed}
    fed.name = next((name for name in ("features", "spectral_features") if name not in taken), fed.name)
    keeps_source = source.is_graph_input()
    graph.inputs[:] = [*others[:place], fed, *others[place:], *[source] * keeps_source]
    record(found, name_of(source), name_of(fed), keeps_source, context)
