"""`fuse` on an exported program, for XNNPACK, whose ConvTranspose is slow."""

from collections.abc import Sequence

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.nn import functional

from gsurg.passes._shared.convolutions.polyphase import Polyphase
from gsurg.passes.fuse.families import choose, report
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.run.context import PassContext


def run(
    program: ExportedProgram, context: PassContext, *, skip: Sequence[str] | None, force: Sequence[str] | None
) -> ExportedProgram:
    is_chosen = "polyphase" in choose("xnnpack", skip, force)
    editor, count = Editor(program), 0
    for node in list(editor.graph.nodes) if is_chosen else ():
        if nodes.op(node) == "conv_transpose1d" and node.users and (new := _polyphase(node, editor, context)):
            context.changed("polyphase", [node.name])
            editor.replace(node, new)
            count += 1
    report({"polyphase": count} if count else {}, "xnnpack", context)
    return editor.finish()


def _polyphase(node: Node, editor: Editor, context: PassContext) -> Node | None:
    given = nodes.arguments(node)
    [stride], [padding], [extra] = (given[name] for name in ("stride", "padding", "output_padding"))
    form = Polyphase(nodes.example(given["weight"]).shape[-1], stride, (padding, padding - extra))
    if not form.applies or given["groups"] != 1 or list(given["dilation"]) != [1]:
        return None
    weight, bias = (given[name] and editor.value(given[name]) for name in ("weight", "bias"))
    if weight is None or weight.dtype != torch.float32 or (given["bias"] and bias is None):
        context.decline(nodes.describe_node(node), "polyphase: its weight is not a float32 constant")
        return None
    kernel = editor.constant(torch.from_numpy(form.kernel(weight.detach().numpy())), f"{node.name}_weight")
    shift = given["bias"] and editor.constant(bias.repeat_interleave(stride), f"{node.name}_bias")

    def upsample(x: torch.Tensor, kernel: torch.Tensor, shift: torch.Tensor | None) -> torch.Tensor:
        phases = functional.conv1d(x, kernel, shift, padding=form.padding)
        signal = phases.unflatten(-2, (-1, stride)).transpose(-1, -2).flatten(-2)
        return signal[..., form.trim[0] : -form.trim[1] or None]

    result: Node = editor.trace(upsample, given["input"], kernel, shift, at=node)
    return result
