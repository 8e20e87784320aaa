"""`set-input` on a torch program."""

from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram

from gsurg.passes.set_input import followed_axes, record
from gsurg.surgery.graph.aten.arrays import to_tensor
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.reexport import Tensors, examples_for, with_inputs
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext, *, values: dict[str, Any] | None) -> ExportedProgram:
    pins, old, ports = record(context, values), Interface.of(program), context.program.signature().inputs
    constants = {name: to_tensor(array) for name, array in pins.items()}
    new = replace(old, inputs={name: shape for name, shape in old.inputs.items() if name not in pins})
    new = replace(new, ranges={name: each for name, each in old.ranges.items() if name in new.dims().places})
    examples = dict(zip(old.inputs, examples_for(program, old.inputs), strict=True))

    def adapt(given: Tensors) -> tuple[Tensors, dict[str, torch.Tensor]]:
        fed = dict(zip(new.inputs, given, strict=True))
        for name, constant in constants.items():
            sizes = {
                axis: fed[other].shape[at] for axis, (other, at) in followed_axes(name, pins, ports).items()
            }
            fed[name] = constant.expand([sizes.get(axis, -1) for axis in range(constant.ndim)]).clone()
        return [fed[name] for name in old.inputs], {}

    return with_inputs(program, new, [examples[name] for name in new.inputs], adapt)
