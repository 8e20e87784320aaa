"""Calls a user's code on a torch program, with the kind of graph that it expects."""

import inspect
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from gsurg.passes.user import calling
from gsurg.surgery.context import Context


def call(target: Any, program: ExportedProgram, context: Context, options: dict[str, Any]) -> ExportedProgram:
    """The code may change its argument in place, or return a new program or module."""
    if isinstance(target, type) and issubclass(target, PassBase):
        target = target()
    if isinstance(target, PassBase):
        result = target(program.graph_module)
    else:
        options = calling.bound_options(target, context, options)
        first = next(iter(inspect.signature(target).parameters.values()))
        written = calling.annotation_of(first)
        if "GraphModule" in written or (not written and first.name in calling.MODULE_NAMES):
            result = target(program.graph_module, **options)
        else:
            result = target(program.graph if written.endswith("Graph") else program, **options)

    result = result.graph_module if isinstance(result, PassResult) else result
    if isinstance(result, Graph):
        program.graph_module.graph = result
    elif isinstance(result, GraphModule) and result is not program.graph_module:
        result.meta.update(program.graph_module.meta)
        program._graph_module = result
        inputs = zip(
            program.graph_signature.input_specs, result.graph.find_nodes(op="placeholder"), strict=True
        )
        for spec, node in inputs:
            spec.arg.name = node.name
    return result if isinstance(result, ExportedProgram) else program
