"""`set-shape` on ONNX."""

from typing import Any

import onnx_ir as ir

from gsurg.passes.set_shape import Request
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.graphs import nested_graphs, values_of
from gsurg.surgery.graph.onnx.rows import port
from gsurg.surgery.run.context import PassContext

_PORTS_SHOWN = 4  # a model with a cache has dozens


def run(model: ir.Model, context: PassContext, *, dims: dict[str, Any] | None, fit: bool) -> None:
    request, graph = Request.read(context, dims, fit), model.graph
    for value in (value for each in nested_graphs(graph) for value in values_of(each)):
        if (old := port(value).shape) is not None and (new := request.shape(value.name, old)) != list(old):
            value.shape = ir.Shape(new)
    _update_outputs(model)
    for value in (*graph.inputs, *graph.outputs)[:_PORTS_SHOWN]:
        context.note(f"{value.name} is {port(value)}")


def _update_outputs(model: ir.Model) -> None:
    """Declare the output sizes that the pinned inputs have made fixed."""
    known = Analysis.of(model)
    for value in model.graph.outputs:
        shape = known.shape(value)
        if shape is not None and value.shape is not None and len(shape) == len(value.shape):
            pairs = zip(shape, value.shape, strict=True)
            value.shape = ir.Shape([new if isinstance(new, int) else old for new, old in pairs])
