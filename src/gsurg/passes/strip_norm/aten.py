"""`strip-norm` on a torch program."""

from functools import partial, reduce

import torch
from torch.export import ExportedProgram

from gsurg.passes.strip_norm.search import find
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext) -> ExportedProgram:
    editor = Editor(program)
    # The editor may have replaced in-place operators, and the search must see the nodes that will be edited.
    context.program = context.program.succeeded_by(editor.program)
    norms = find(context)
    by_name = {name: node for node, name in Interface.of(editor.program).names(editor.program).items()}
    for norm in norms:
        old = by_name[norm.value]
        editor.replace(old, editor.trace(partial(_with_axes, norm.new_axes), by_name[norm.input], at=old))
    return editor.finish()


def _with_axes(axes: list[int], x: torch.Tensor) -> torch.Tensor:
    return reduce(torch.unsqueeze, axes, x) if axes else x.clone()
