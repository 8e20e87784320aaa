"""Runs a program through torch's tracers again, keeping the names of the values that survive."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import clone, drop_unused, settle
from gsurg.surgery.private_api.torch import recurrence_as_loops, reserve_name, without_suggested_ranges

_ORIGIN = "gsurg.origin"


@contextmanager
def tracing(*, unroll: bool = False) -> Iterator[None]:
    """Set torch up so that tracing keeps dimensions dynamic.

    The CPU backends choose a convolution's kernel by its size, which would cap that size. Unrolling a recurrent
    layer would fix its length, so that is done only if `unroll` asks for it.
    """
    enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        with (
            torch.backends.nnpack.flags(enabled=False),
            torch.no_grad(),
            without_suggested_ranges(),
            nullcontext() if unroll else recurrence_as_loops(),
        ):
            yield
    finally:
        torch.backends.mkldnn.enabled = enabled


def with_origins(program: ExportedProgram) -> ExportedProgram:
    """Copy a program, tagging each node so that whatever a tracer makes of it records the node's name."""
    program = clone(program)
    for node in program.graph.nodes:
        if node.op == "call_function":
            node.meta["custom"] = {**node.meta.get("custom", {}), _ORIGIN: node.name}
    return program


def inherited_names(before: ExportedProgram, after: ExportedProgram) -> dict[Node, str]:
    """Choose names for retraced nodes. The last that came from an old node takes its name, if its type is the same."""
    old = {node.name: node for node in before.graph.nodes}
    calls = [node for node in after.graph.nodes if node.op == "call_function"]
    origins = {node: node.meta.get("custom", {}).get(_ORIGIN) for node in calls}
    last = {origin: node for node, origin in origins.items() if nodes.is_tensor(node)}
    taken = {*old, *(node.name for node in after.graph.nodes)}
    names = {}
    for node, origin in origins.items():
        if origin in old and last.get(origin) is node and _tensor_type(node) == _tensor_type(old[origin]):
            names[node] = origin
        elif node.name in old:
            names[node] = node.name
            while names[node] in taken:
                names[node] += "_"
            taken.add(names[node])
    return names


def _tensor_type(node: Node) -> Any:
    value = nodes.example(node)
    if not isinstance(value, torch.Tensor):
        return None
    return value.dtype, [size if isinstance(size, int) else None for size in value.shape]


def retraced(
    program: ExportedProgram, trace: Callable[[ExportedProgram], ExportedProgram], *, unroll: bool = False
) -> ExportedProgram:
    with tracing(unroll=unroll):
        result = trace(with_origins(program))
    inputs = {node.name for node in result.graph.find_nodes(op="placeholder")}
    for node, name in inherited_names(program, result).items():
        if name not in inputs:
            rename(node, name)
    for node in result.graph.nodes:
        if _ORIGIN in node.meta.get("custom", {}):
            node.meta["custom"] = {k: v for k, v in node.meta["custom"].items() if k != _ORIGIN}
    settle(result)
    Interface.of(program).attach(result)
    return result


def with_new_sizes(program: ExportedProgram) -> ExportedProgram:
    """Work out all shapes again, after an edit has replaced a size that depends on data."""
    for node in [node for node in program.graph.nodes if nodes.is_assertion(node)]:
        program.graph.erase_node(node)
    drop_unused(program)
    return retraced(program, lambda each: each.run_decompositions({}))


def rename(node: Node, name: str) -> None:
    node.name = name
    reserve_name(node.graph, name)


def functional(program: ExportedProgram) -> ExportedProgram:
    """Return the program without in-place operators, or `no_grad` and `autocast` blocks, which hide data flow."""
    calls = nodes.calls(program.graph_module)
    if not any(nodes.mutates(node) or nodes.op(node).startswith("wrap_with") for node in calls):
        return program
    return retraced(program, lambda each: each.run_decompositions({}))
