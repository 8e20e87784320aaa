"""The `fp16` pass on torch programs."""

from collections.abc import Callable, Sequence, Set

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes._shared.floats.aten_flow import SHAPE_READERS, AtenFlow
from gsurg.passes._shared.floats.flow import Op
from gsurg.passes._shared.lossy.aten import (
    add_cast,
    drop_type_assertions,
    dtype_of,
    retype,
    with_ports,
)
from gsurg.passes._shared.lossy.ports import bridge_types
from gsurg.passes.fp16.choose import DELICATE_PORT, choose
from gsurg.passes.fp16.plan import HalfPlan
from gsurg.surgery.graph.aten import nodes, rebuild
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.hearing import Heard


def run(
    model: ExportedProgram,
    context: PassContext,
    *,
    min_snr: float | None,
    keep: list[str] | None,
    keep_io: bool,
    **limits: float | None,
) -> ExportedProgram | None:
    editor = Editor(rebuild.clone(model))
    drop_type_assertions(editor.program)
    level = _AtenConvertible(editor, context.program)
    plan = choose(level, context, min_snr, keep, Heard.limits(limits))
    if keep_io:
        return level.version(plan).model if plan.half or plan.halved_weights else None
    dtypes = []
    for node in (*nodes.user_inputs(editor.program), *nodes.user_outputs(editor.program)):
        if is_delicate := level.flow.names[node] in plan.delicate:
            context.decline(node.name, DELICATE_PORT)
        is_halved = dtype_of(node) == torch.float32 and not is_delicate
        dtypes.append(torch.float16 if is_halved else dtype_of(node))
    result = with_ports(level.version(plan).model, dtypes)
    bridge_types(context, context.program.succeeded_by(result).signature())
    return result


class _AtenConvertible:
    def __init__(self, editor: Editor, program: Program) -> None:
        self._model = editor.program
        self._original = program
        self.program = program.succeeded_by(editor.program)
        self.flow = AtenFlow(editor)
        self.ops: Sequence[Op] = list(self.flow.nodes)

    def trials(self, plan: HalfPlan) -> Callable[[Set[Op]], Program]:
        return lambda some: self.version(HalfPlan(some, plan.halved_weights))

    def version(self, plan: HalfPlan) -> Program:
        editor = Editor(rebuild.clone(self._model))
        twins = dict(zip(self._model.graph.nodes, editor.graph.nodes, strict=True))
        half = {twins[self.flow.nodes[op]] for op in plan.half}
        for node in half:
            retype(editor.program, node, (torch.float32,), torch.float16)

        for original, value in self.flow.values.items():
            node = twins[original]
            in_half = [user for user in node.users if user in half]
            in_float = [
                user for user in node.users if user not in half and nodes.op(user) not in SHAPE_READERS
            ]
            if value.producer in plan.half:
                retype(editor.program, node, (torch.float32,), torch.float16)
                if in_float:
                    wide = add_cast(editor.program, node, torch.float32)
                    node.name, wide.name = wide.name, node.name  # the name stays with the float32 value
                    _redirect(in_float, node, wide)
            elif value.load is not None and (in_half or value in plan.halved_weights):
                stored = editor.parameter(editor.weights[node].half(), f"{node.name}_fp16")
                _redirect(in_half, node, stored)
                if in_float and value in plan.halved_weights:
                    _redirect(in_float, node, add_cast(editor.program, stored, torch.float32))
            elif in_half:
                _redirect(in_half, node, add_cast(editor.program, node, torch.float16))
        return self._original.succeeded_by(editor.finish())


def _redirect(users: Sequence[Node], old: Node, new: Node) -> None:
    for user in users:
        user.replace_input_with(old, new)
