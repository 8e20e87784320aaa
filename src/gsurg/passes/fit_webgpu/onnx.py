"""The `fit-webgpu` pass."""

import onnx_ir as ir

from gsurg.passes.fit_webgpu import layout, numbers, windows
from gsurg.surgery.graph.onnx import graphs, opsets
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.hazards import uploads_over_others
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.rewrite import RuleSet, rewrite
from gsurg.surgery.run.context import Context

_FIRST_OPSET = 13
"""The first in which sizes are operands, and Softmax works on one axis."""


def run(model: ir.Model, context: Context) -> None:
    graphs.inline_functions(model)
    if (opset := model.opset_imports.get("", 0)) < _FIRST_OPSET:
        opsets.convert(model, _FIRST_OPSET)
        context.note(f"opset {opset} is now {_FIRST_OPSET}")
    numbers.drop_float64(model)
    rewrite(model, RuleSet(layout.RULES, windows.RULES, numbers.RULES), context, max_growth_mb=0, merge=False)
    _hide_shapes(model, context)


def _hide_shapes(model: ir.Model, context: Context) -> None:
    """Give each upload a buffer of its own, by a Reshape that changes nothing but hides the shape from onnxruntime."""
    known, builder = Analysis.of(model), Builder(model.graph)
    for node in uploads_over_others(model.graph, known):
        write = builder.before(node)
        for index, x in enumerate(node.inputs):
            if known[x].tensor is None and known.shape(x):
                # A zero that depends on the data, so that no optimizer can fold the Reshape away.
                zero = write.op("Mul", write.op("ReduceSum", x, keepdims=0), write.integers(0))
                node.replace_input_with(
                    index, write.op("Reshape", x, write.op("Add", write.op("Shape", x), zero))
                )
        if not node.outputs[0].is_graph_output():
            node.outputs[0].shape = None
        context.changed("hide_shape", map(graphs.name_of, node.outputs))
