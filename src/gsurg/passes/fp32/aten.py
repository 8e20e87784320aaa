"""The `fp32` pass on torch programs."""

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.nn import Parameter

from gsurg.passes._shared.lossy.aten import (
    CASTS,
    drop_type_assertions,
    dtype_of,
    match_examples,
    port_types,
    retype,
    with_ports,
)
from gsurg.passes._shared.lossy.ports import bridge_types
from gsurg.passes.fp32.check import check
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.run.context import PassContext

NARROW = (torch.float16, torch.bfloat16)


def run(model: ExportedProgram, context: PassContext, *, keep_io: bool) -> ExportedProgram | None:
    if not any(dtype_of(node) in NARROW for node in (*model.graph.nodes, *nodes.calls(model.graph_module))):
        context.note("found nothing in float16 or bfloat16")
        return None
    editor = Editor(model)
    program = editor.program
    declared = port_types(program)
    drop_type_assertions(program)
    _widen_weights(program)
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, GraphModule) else ():
            retype(program, node, NARROW, torch.float32)
    _drop_idle_casts(program)
    program = editor.finish()
    match_examples(program)

    as_declared = with_ports(program, declared)
    check(context.program.succeeded_by(as_declared), context)
    if keep_io:
        return as_declared
    bridge_types(context, context.program.succeeded_by(program).signature())
    return program


def _widen_weights(program: ExportedProgram) -> None:
    for stored in (program.state_dict, program.constants):
        widened: dict[int, torch.Tensor] = {}  # tied weights stay tied
        for key, tensor in list(stored.items()):
            if isinstance(tensor, torch.Tensor) and tensor.dtype in NARROW:
                if id(tensor) not in widened:
                    wide = tensor.detach().float()
                    is_parameter = isinstance(tensor, Parameter)
                    widened[id(tensor)] = Parameter(wide, tensor.requires_grad) if is_parameter else wide
                stored[key] = widened[id(tensor)]


def _drop_idle_casts(program: ExportedProgram) -> None:
    for node in list(nodes.calls(program.graph_module)):
        if nodes.op(node) in CASTS and dtype_of(node) == dtype_of(node.args[0]) == torch.float32:
            is_result = any(user.op == "output" for user in node.users)
            if not (is_result and node.args[0].op == "placeholder"):
                node.replace_all_uses_with(node.args[0])
                node.graph.erase_node(node)
