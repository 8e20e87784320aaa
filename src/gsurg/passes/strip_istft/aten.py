"""`strip-istft` on a torch program."""

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes._shared.complex_numbers.splitter import Splitter
from gsurg.passes._shared.istft_head.head import Head
from gsurg.passes._shared.istft_head.search import HeadSearch
from gsurg.passes._shared.istft_head.stacked import unstack
from gsurg.passes._shared.signal.mirror import OnnxMirror
from gsurg.passes.strip_istft.filtered import all_heads
from gsurg.passes.strip_istft.report import record, require
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.rebuild import clone
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext, *, at: str) -> ExportedProgram:
    program = unstack(program)
    real = context.program.succeeded_by(Splitter(clone(program)).split())
    search, mirror = HeadSearch(context, at), OnnxMirror(real)
    heads = all_heads(search, real, mirror)
    require(heads, search)

    # The search ran on a real-valued copy. That copy is kept only if the cut lies among complex values.
    wanted = {mirror.sources[value].name for head in heads for value in head.sources}
    if not wanted <= {node.name for node in program.graph.nodes if not nodes.is_complex(node)}:
        program = real.model
        context.note("split the complex numbers, since the cut lies among them")
    editor = Editor(program)
    by_name = {node.name: node for node in editor.graph.nodes}
    for head in heads:
        _cut(editor, head, [by_name[mirror.sources[value].name] for value in head.sources])
        record(head, context)
    return editor.finish()


def _cut(editor: Editor, head: Head, sources: list[Node]) -> None:
    step, inputs, old = head.step, editor.inputs(), editor.outputs()

    def fresh(name: str) -> str:
        return fresh(f"{name}_1") if name in old or name in inputs else name

    step["input"], spec, end = fresh("spec"), sources[0], old[step["output"]]
    if len(sources) > 1 or spec.op == "placeholder":
        spec = editor.trace(torch.cat, sources, head.axis, at=end)
    outputs = dict((step["input"], spec) if name == step["output"] else (name, old[name]) for name in old)
    if head.length is not None:
        step["length"] = fresh(f"{step['input']}_length")
        outputs[step["length"]] = editor.trace(_length, inputs[head.length.input], head.length.axis, at=end)
    editor.set_outputs(outputs)


def _length(x: torch.Tensor, axis: int | None) -> torch.Tensor:
    return x.clone() if axis is None else torch.scalar_tensor(x.shape[axis], dtype=torch.int64)
