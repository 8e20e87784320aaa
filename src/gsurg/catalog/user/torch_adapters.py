"""Calls a user's code on a torch program, with the kind of graph that it expects."""

import inspect
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from gsurg.catalog.user import calling
from gsurg.surgery.private_api.torch import set_graph_module
from gsurg.surgery.run.context import Context


def call(target: Any, program: ExportedProgram, context: Context, options: dict[str, Any]) -> ExportedProgram:
    """Run the user's code on copies of the weights: a write into shared ones would change the reference too."""
    originals = {id(tensor): tensor for _, _, tensor in _weights(program)}
    copies = {key: _copy(tensor) for key, tensor in originals.items()}
    for stored, name, tensor in _weights(program):
        stored[name] = copies[id(tensor)]

    result = _call(target, program, context, options)

    # Lineage tells weights apart by identity, so one that is as it was must be the same object again.
    kept = {id(copy): originals[key] for key, copy in copies.items() if _is_same(copy, originals[key])}
    for stored, name, tensor in _weights(result):
        stored[name] = kept.get(id(tensor), tensor)
    return result


def _weights(program: ExportedProgram) -> list[tuple[dict[str, Any], str, torch.Tensor]]:
    return [
        (stored, name, tensor)
        for stored in (program.state_dict, program.constants)
        for name, tensor in stored.items()
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    ]


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    copy = tensor.detach().clone()
    return torch.nn.Parameter(copy, tensor.requires_grad) if isinstance(tensor, torch.nn.Parameter) else copy


def _is_same(copy: torch.Tensor, original: torch.Tensor) -> bool:
    return bool(copy.dtype == original.dtype and torch.equal(copy, original))


def _call(
    target: Any, program: ExportedProgram, context: Context, options: dict[str, Any]
) -> ExportedProgram:
    """Call the user's code, which may change its argument in place, or return a new program, module or graph."""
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
        set_graph_module(program, result)
        inputs = zip(
            program.graph_signature.input_specs, result.graph.find_nodes(op="placeholder"), strict=True
        )
        for spec, node in inputs:
            spec.arg.name = node.name
    return result if isinstance(result, ExportedProgram) else program
