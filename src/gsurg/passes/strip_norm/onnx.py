"""`strip-norm` on ONNX."""

import onnx_ir as ir

from gsurg.passes.strip_norm.search import find
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import replace_value, values_of
from gsurg.surgery.run.context import PassContext


def run(model: ir.Model, context: PassContext) -> None:
    norms, builder = find(context), Builder(model.graph)
    values = {value.name: value for value in values_of(model.graph)}
    for norm in norms:
        old, source = values[norm.value], values[norm.input]
        node = old.producer()
        assert node is not None
        write = builder.before(node)
        if norm.new_axes:
            replace_value(old, write.op("Unsqueeze", source, axes=norm.new_axes))
        elif old.is_graph_output():
            replace_value(old, write.op("Identity", source))
        else:
            old.replace_all_uses_with(source)
    prune(model.graph)
