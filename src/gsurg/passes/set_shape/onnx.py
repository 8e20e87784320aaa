"""`set-shape` on ONNX."""

from typing import Any

import onnx_ir as ir

from gsurg.passes._shared.decided import take_decided_branches
from gsurg.passes._shared.inside_branch import inside
from gsurg.passes.set_shape import Request, freeing
from gsurg.surgery.errors import CheckError, RunError
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.graphs import nested_graphs, op, values_of
from gsurg.surgery.graph.onnx.rows import port
from gsurg.surgery.run.context import PassContext

_PORTS_SHOWN = 4  # a model with a cache has dozens


def run(model: ir.Model, context: PassContext, *, dims: dict[str, Any] | None, fit: bool) -> None:
    request, graph = Request.read(context, dims, fit), model.graph
    for value in (value for each in nested_graphs(graph) for value in values_of(each)):
        if (old := port(value).shape) is not None and (new := request.shape(value.name, old)) != list(old):
            value.shape = ir.Shape(new)
    if request.freed:
        _forget_sizes(model)
    for name, places in request.freed.items():
        freeing.check(model, context, name, places)
    take_decided_branches(model, context)
    _update_outputs(model)
    _require_valid_branches(model, context)
    for value in (*graph.inputs, *graph.outputs)[:_PORTS_SHOWN]:
        context.note(f"{value.name} is {port(value)}")


def _require_valid_branches(model: ir.Model, context: PassContext) -> None:
    """A runtime loads every branch, even one that is meant for other sizes and is never taken at these."""
    branches = [node for node in model.graph if op(node) == "If"]
    if not (branches and context.verify):
        return
    try:
        context.program.succeeded_by(model).session()
    except RunError as error:
        for node in branches:
            if f"Node ({node.name or ''}) Op (If)" in str(error):
                raise CheckError(f"a node that does not allow this size is {inside(node)}") from error


def _forget_sizes(model: ir.Model) -> None:
    """Drop the sizes that the file declares for computed values, which may have followed from a freed one."""
    for graph in nested_graphs(model.graph):
        for value in values_of(graph):
            if not (value.is_initializer() or value in model.graph.inputs or value in model.graph.outputs):
                value.shape = None
    known = Analysis.of(model)
    for value in model.graph.outputs:
        unknown = value.shape and ir.Shape([f"{value.name}_{axis}" for axis in range(len(value.shape))])
        value.shape = known.declared_shape(value) or unknown


def _update_outputs(model: ir.Model) -> None:
    """Declare the output sizes that the pinned inputs have made fixed."""
    known = Analysis.of(model)
    for value in model.graph.outputs:
        shape = known.shape(value)
        if shape is not None and value.shape is not None and len(shape) == len(value.shape):
            pairs = zip(shape, value.shape, strict=True)
            value.shape = ir.Shape([new if isinstance(new, int) else old for new, old in pairs])
