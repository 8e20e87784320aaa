"""`fuse` on an exported program, for XNNPACK."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.nn import functional

from gsurg.passes.fuse.families import choose, report
from gsurg.passes.fuse.polyphase import Polyphase
from gsurg.surgery.context import PassContext
from gsurg.surgery.formats.aten import nodes
from gsurg.surgery.formats.aten.editor import Editor


def run(
    program: ExportedProgram, context: PassContext, *, skip: Sequence[str] | None, force: Sequence[str] | None
) -> ExportedProgram:
    chosen, editor, counts = choose("xnnpack", skip, force), Editor(program), Counter[str]()
    for node in list(editor.graph.nodes):
        family, rule = _RULES.get(nodes.op(node), ("", None))
        if rule and family in chosen and node.users and (new := rule(node, editor, context)):
            context.changed(family, [node.name])
            editor.replace(node, new)
            counts[family] += 1
    report(counts, "xnnpack", context)
    return editor.finish()


def _square_as_product(node: Node, editor: Editor, context: PassContext) -> Node | None:
    sine, exponent = node.args
    if not isinstance(sine, Node) or nodes.op(sine) != "sin" or exponent != 2:
        return None
    result: Node = editor.trace(lambda x: x * x, sine, at=node)
    return result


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


_RULES = {"pow": ("snake", _square_as_product), "conv_transpose1d": ("polyphase", _polyphase)}
