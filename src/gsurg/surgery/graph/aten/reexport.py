"""Gives a program other inputs or ranges. Its symbolic sizes belong to the old ones, so it is exported again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.fx import Interpreter

from gsurg.surgery.errors import CheckError, brief
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED, Interface
from gsurg.surgery.graph.aten.rebuild import drop_unused, flatten_call, hint
from gsurg.surgery.graph.aten.retrace import retraced

Tensors = Sequence[torch.Tensor]
Adapt = Callable[[Tensors], tuple[Tensors, Mapping[str, torch.Tensor]]]
"""Maps the new inputs to the old ones, and to the inner values that they replace, by node name."""


def with_inputs(
    program: ExportedProgram, interface: Interface, examples: Tensors, adapt: Adapt | None = None
) -> ExportedProgram:
    """Export the program again for the inputs that `interface` describes."""
    try:
        result = _exported(program, interface, examples, adapt)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise CheckError(f"torch cannot export the program for its new inputs: {brief(error)}.") from error
    drop_unused(result)
    return result


def with_ranges(program: ExportedProgram, ranges: Mapping[str, tuple[int, int]]) -> ExportedProgram:
    """Export the program again for these ranges of its dimensions."""
    interface = Interface.of(program)
    traced = {dim: hint(size) for dim, size in interface.input_sizes(program)}
    interface = replace(interface, ranges={**interface.ranges, **ranges})
    dims, sizes = interface.dims(), {}
    for name in dims.places:
        low, high = interface.ranges.get(name, (SMALLEST_TRACED, None))
        size, middle = traced.get(name, low), (low + (high or low) + 1) // 2
        sizes[name] = max(size if low <= size <= (high or size) else middle, SMALLEST_TRACED)
    return _exported(program, interface, examples_for(program, dims.resolve(sizes)), None)


def examples_for(program: ExportedProgram, shapes: Mapping[str, Sequence[int | str]]) -> list[torch.Tensor]:
    """Make zeros like the program's inputs, with the sizes that `shapes` fixes and the traced ones otherwise."""
    examples = []
    for old, shape in zip(map(nodes.example, nodes.user_inputs(program)), shapes.values(), strict=True):
        sizes = [d if isinstance(d, int) else hint(size) for d, size in zip(shape, old.shape, strict=True)]
        examples.append(torch.zeros(sizes, dtype=old.dtype))
    return examples


def dynamic_shapes(interface: Interface) -> tuple[Any, ...]:
    """Describe the dynamic axes to `torch.export`. A named Dim would fail on any guard that torch cannot prove."""
    bounds = interface.axis_bounds
    return tuple(
        {
            # torch traces for sizes from 2, and would take a range that ends there for one fixed size.
            axis: Dim.DYNAMIC(min=max(low, 0) or None, max=high and max(high, SMALLEST_TRACED + 1))
            for axis, (dim, (low, high)) in enumerate(zip(shape, bounds[name], strict=True))
            if isinstance(dim, str)
        }
        for name, shape in interface.inputs.items()
    )


def _exported(
    program: ExportedProgram, interface: Interface, examples: Tensors, adapt: Adapt | None
) -> ExportedProgram:
    def export(source: ExportedProgram) -> ExportedProgram:
        flatten_call(source)
        module, shapes = source.module(check_guards=False), dynamic_shapes(interface)
        if adapt is not None:
            module, shapes = _Adapted(module, adapt), (shapes,)
        return torch.export.export(module, tuple(examples), dynamic_shapes=shapes)

    result = retraced(program, export)
    interface.attach(result)
    return result


class _Adapted(torch.nn.Module):
    def __init__(self, inner: torch.fx.GraphModule, adapt: Adapt) -> None:
        super().__init__()
        self.inner, self._adapt = inner, adapt

    def forward(self, *inputs: torch.Tensor) -> Any:
        old, values = self._adapt(inputs)
        given = {node: values[node.name] for node in self.inner.graph.nodes if node.name in values}
        return Interpreter(self.inner).run(*old, initial_env=given)
