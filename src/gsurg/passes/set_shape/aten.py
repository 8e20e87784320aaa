"""`set-shape` on a torch program."""

from dataclasses import replace
from typing import Any

from torch.export import ExportedProgram

from gsurg.passes.set_shape import Request
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.reexport import examples_for, with_inputs
from gsurg.surgery.run.context import PassContext


def run(
    program: ExportedProgram, context: PassContext, *, dims: dict[str, Any] | None, fit: bool
) -> ExportedProgram:
    request, old = Request.read(context, dims, fit), Interface.of(program)
    inputs = {name: tuple(d or 0 for d in request.shape(name, shape)) for name, shape in old.inputs.items()}
    renamed = {request.by_name.get(name, name): bounds for name, bounds in old.ranges.items()}
    ranges = {name: bounds for name, bounds in renamed.items() if isinstance(name, str)}
    new = replace(old, inputs=inputs, ranges=ranges)
    if not any(isinstance(dim, int) for dim in request.by_place.values()):
        new.attach(program)
        return program
    return with_inputs(program, new, examples_for(program, inputs))
