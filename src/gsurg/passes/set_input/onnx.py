"""`set-input` on ONNX."""

from typing import Any

import onnx_ir as ir

from gsurg.passes._shared.decided import take_decided_branches
from gsurg.passes.set_input import followed_axes, record
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import name_of, replace_value
from gsurg.surgery.run.context import PassContext


def run(model: ir.Model, context: PassContext, *, values: dict[str, Any] | None) -> None:
    pins, graph, ports = record(context, values), model.graph, context.program.signature().inputs
    inputs, builder = {name_of(value): value for value in graph.inputs}, Builder(graph)
    for name, array in pins.items():
        write, followed = builder.at_start("set_input"), followed_axes(name, pins, ports)
        tensor = ir.StringTensor(array.astype(bytes)) if array.dtype == object else array
        constant = write.constant(tensor)
        sizes = [
            write.size(inputs[followed[a][0]], followed[a][1]) if a in followed else 1
            for a in range(array.ndim)
        ]
        new = (
            write.op("Expand", constant, write.sizes(*sizes)) if followed else write.op("Identity", constant)
        )
        graph.inputs.remove(inputs[name])
        graph.initializers.pop(name, None)
        replace_value(inputs[name], new)
    take_decided_branches(model, context)
