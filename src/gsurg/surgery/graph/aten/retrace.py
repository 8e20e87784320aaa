"""Runs a program through torch's tracers again, keeping the names of the values that survive."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.fx import Node

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import clone, flatten_call, hint, settle
from gsurg.surgery.private_api.torch import recurrence_as_loops, reserve_name

_ORIGIN = "gsurg.origin"


@contextmanager
def tracing(*, unroll: bool = False) -> Iterator[None]:
    """Keeps dimensions dynamic.

    The CPU backends choose a convolution's kernel by its size, which would cap that size. A recurrent layer is
    traced step by step, which would fix it, so that is done only if `unroll` asks for it.
    """
    enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        with (
            torch.backends.nnpack.flags(enabled=False),
            torch.no_grad(),
            nullcontext() if unroll else recurrence_as_loops(),
        ):
            yield
    finally:
        torch.backends.mkldnn.enabled = enabled


def marked(program: ExportedProgram) -> ExportedProgram:
    """A copy whose nodes pass their name on to whatever a tracer makes of them."""
    program = clone(program)
    for node in program.graph.nodes:
        if node.op == "call_function":
            node.meta["custom"] = {**node.meta.get("custom", {}), _ORIGIN: node.name}
    return program


def inherited_names(before: ExportedProgram, after: ExportedProgram) -> dict[Node, str]:
    """The last node that came from an old one takes its name, if it is the same kind of tensor."""
    old = {node.name: node for node in before.graph.nodes}
    calls = [node for node in after.graph.nodes if node.op == "call_function"]
    origins = {node: node.meta.get("custom", {}).get(_ORIGIN) for node in calls}
    last = {origin: node for node, origin in origins.items() if nodes.is_tensor(node)}
    taken = {*old, *(node.name for node in after.graph.nodes)}
    names = {}
    for node, origin in origins.items():
        if origin in old and last.get(origin) is node and _kind(node) == _kind(old[origin]):
            names[node] = origin
        elif node.name in old:
            names[node] = node.name
            while names[node] in taken:
                names[node] += "_"
            taken.add(names[node])
    return names


def _kind(node: Node) -> Any:
    value = nodes.example(node)
    if not isinstance(value, torch.Tensor):
        return None
    return value.dtype, [size if isinstance(size, int) else None for size in value.shape]


def retraced(
    program: ExportedProgram, trace: Callable[[ExportedProgram], ExportedProgram], *, unroll: bool = False
) -> ExportedProgram:
    with tracing(unroll=unroll):
        result = trace(marked(program))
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


def rename(node: Node, name: str) -> None:
    node.name = name
    reserve_name(node.graph, name)


def functional(program: ExportedProgram) -> ExportedProgram:
    """Without in-place operators and the blocks that `no_grad` and `autocast` leave, which hide data flow."""
    calls = nodes.calls(program.graph_module)
    if not any(nodes.mutates(node) or nodes.op(node).startswith("wrap_with") for node in calls):
        return program
    return retraced(program, lambda each: each.run_decompositions({}))


def dynamic_shapes(interface: Interface) -> tuple[dict[int, Any], ...]:
    """For `torch.export`. A named Dim would fail on every guard that torch cannot prove, as for `stft`."""
    bounds = interface.axis_bounds
    return tuple(
        {
            # torch traces for sizes from 2, and would take a range that ends there for one fixed size.
            axis: Dim.DYNAMIC(min=max(low, 0) or None, max=high and max(high, 3))
            for axis, (dim, (low, high)) in enumerate(zip(shape, bounds[name], strict=True))
            if isinstance(dim, str)
        }
        for name, shape in interface.inputs.items()
    )


def with_ranges(program: ExportedProgram, ranges: Mapping[str, tuple[int, int]]) -> ExportedProgram:
    """The program exported again, for these ranges of its dimensions."""
    interface = Interface.of(program)
    traced = {
        dim: hint(size)
        for shape, node in zip(interface.inputs.values(), nodes.user_inputs(program), strict=True)
        for dim, size in zip(shape, nodes.example(node).shape, strict=True)
    }
    interface = replace(interface, ranges={**interface.ranges, **ranges})
    dims = interface.dims()
    sizes = {}
    for name in dims.places:
        low, high = interface.ranges.get(name, (2, None))
        size = traced.get(name, low)
        sizes[name] = max(size if low <= size <= (high or size) else (low + (high or low) + 1) // 2, 2)
    shapes = dims.resolve(sizes).values()

    def export(source: ExportedProgram) -> ExportedProgram:
        flatten_call(source)
        examples = zip(source.example_inputs[0], shapes, strict=True)
        inputs = tuple(tensor.new_zeros(shape) for tensor, shape in examples)
        module = source.module(check_guards=False)
        return torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes(interface))

    result = retraced(program, export)
    interface.attach(result)
    return result
