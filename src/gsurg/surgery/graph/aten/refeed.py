"""Gives a program other inputs. Its sizes are symbols that belong to the old ones, so it is exported again."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Interpreter

from gsurg.surgery.errors import CheckError, brief
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import drop_unused, flatten_call, hint
from gsurg.surgery.graph.aten.retrace import dynamic_shapes, retraced

Tensors = Sequence[torch.Tensor]
Adapt = Callable[[Tensors], tuple[Tensors, Mapping[str, torch.Tensor]]]
"""From the new inputs to the old ones, and to any inner values that they stand in for, by node name."""


def refed(
    program: ExportedProgram, interface: Interface, examples: Tensors, adapt: Adapt | None = None
) -> ExportedProgram:
    def export(source: ExportedProgram) -> ExportedProgram:
        flatten_call(source)
        module = source.module(check_guards=False)
        module = module if adapt is None else _Adapted(module, adapt)
        return torch.export.export(module, tuple(examples), dynamic_shapes=_shapes(interface, adapt))

    try:
        result = retraced(program, export)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise CheckError(f"torch cannot export the program for its new inputs: {brief(error)}.") from error
    interface.attach(result)
    drop_unused(result)
    return result


def examples_for(program: ExportedProgram, shapes: Mapping[str, Sequence[int | str]]) -> list[torch.Tensor]:
    """Zeros like the program's inputs, with the sizes that `shapes` fixes and the traced ones otherwise."""
    examples = []
    for node, shape in zip(nodes.user_inputs(program), shapes.values(), strict=True):
        sizes = zip(shape, nodes.example(node).shape, strict=True)
        examples.append(
            torch.zeros(
                [d if isinstance(d, int) else hint(size) for d, size in sizes],
                dtype=nodes.example(node).dtype,
            )
        )
    return examples


def _shapes(interface: Interface, adapt: Adapt | None) -> Any:
    return dynamic_shapes(interface) if adapt is None else (dynamic_shapes(interface),)


class _Adapted(torch.nn.Module):
    def __init__(self, inner: torch.fx.GraphModule, adapt: Adapt) -> None:
        super().__init__()
        self.inner, self._adapt = inner, adapt

    def forward(self, *inputs: torch.Tensor) -> Any:
        old, inner_values = self._adapt(inputs)
        given = {
            node: inner_values[node.name] for node in self.inner.graph.nodes if node.name in inner_values
        }
        return Interpreter(self.inner).run(*old, initial_env=given)
