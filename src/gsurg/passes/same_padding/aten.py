"""`same-padding` on a torch program, before it is lowered."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.nn import functional

from gsurg.passes.same_padding import NEEDS_FIXED_SIZE, split_padding
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.run.context import PassContext

_CONVOLUTIONS = {"conv1d": functional.conv1d, "conv2d": functional.conv2d, "conv3d": functional.conv3d}
_PAD_MODES = {"constant_pad_nd": "constant", "reflection": "reflect", "replication": "replicate"}
Pairs = list[tuple[int, int]]


def run(program: ExportedProgram, context: PassContext) -> ExportedProgram:
    editor = Editor(program)
    for node in list(editor.graph.nodes):
        if nodes.op(node) in _CONVOLUTIONS:
            rule, new = "explicit-padding", _convolution(node, editor)
        elif (pad := _pad_of(node)) is None:
            continue
        elif not any(before or after for before, after in pad[2]):
            rule, new = "zero-width-pad", pad[0]
        elif pad[1] != "constant" and context.target == "xnnpack":
            rule, new = "pad-as-slices", _as_slices(node, *pad, editor, context)
        else:
            continue
        if new is not None:
            context.changed(rule, [node.name])
            editor.replace(node, new)
    return editor.finish()


def _pad_of(node: Node) -> tuple[Node, str, Pairs] | None:
    """Read a pad's input, its mode, and its amounts for the last axes in order. A constant fill must be zero."""
    name = nodes.op(node)
    mode = _PAD_MODES.get(name) or ("_pad" in name and _PAD_MODES.get(name.partition("_pad")[0]))
    if name != "pad" and not mode:
        return None
    given = nodes.arguments(node)
    amounts = given.get("pad") or given.get("padding") or []
    if not all(isinstance(amount, int) for amount in amounts) or (given.get("value") and any(amounts)):
        return None
    return given["self"], mode or given["mode"], list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]


def _convolution(node: Node, editor: Editor) -> Node | None:
    """Move all the zero padding that is equal on both sides into the convolution. The rest stays a pad."""
    given = nodes.arguments(node)
    x, kernel = given["input"], nodes.example(given["weight"]).shape[2:]
    padding, dilation = given["padding"], _per_axis(given["dilation"], len(kernel))
    if padding == "same":
        pairs = [split_padding(int(step * (size - 1))) for size, step in zip(kernel, dilation, strict=True)]
    else:
        pairs = [(amount, amount) for amount in _per_axis(0 if padding == "valid" else padding, len(kernel))]

    pad = _pad_of(x) if len(x.users) == 1 else None
    takes_pad = pad is not None and pad[1] == "constant" and len(pad[2]) <= len(kernel)
    if pad is not None and takes_pad and min(map(min, pad[2])) >= 0 and max(map(min, pad[2])) > 0:
        x, added = pad[0], [(0, 0)] * (len(kernel) - len(pad[2])) + pad[2]
        pairs = [(a + c, b + d) for (a, b), (c, d) in zip(pairs, added, strict=True)]
    elif not isinstance(padding, str):
        return None

    convolution, both = _CONVOLUTIONS[nodes.op(node)], [min(pair) for pair in pairs]
    rest = [amount - min(pair) for pair in pairs[::-1] for amount in pair]

    def convolve(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        x = functional.pad(x, rest) if any(rest) else x
        return convolution(x, weight, bias, given["stride"], both, dilation, given["groups"])

    return editor.trace(convolve, x, given["weight"], given["bias"], at=node)


def _as_slices(
    node: Node, x: Node, mode: str, pairs: Pairs, editor: Editor, context: PassContext
) -> Node | None:
    """Write a pad as slices. Lowering would make it index arithmetic, which XNNPACK leaves to slow kernels."""
    if not all(isinstance(size, int) for size in nodes.example(x).shape) or min(map(min, pairs)) < 0:
        context.decline(nodes.describe_node(node), NEEDS_FIXED_SIZE)
        return None

    def pad(x: torch.Tensor) -> torch.Tensor:
        for axis, (before, after) in enumerate(pairs, -len(pairs)):
            size = x.shape[axis]
            if mode == "circular":
                spans = [(size - before, before), (0, size), (0, after)]
            else:
                mirror = mode == "reflect"
                spans = [(mirror * (before - i), 1) for i in range(before)] + [(0, size)]
                spans += [(size - 1 - mirror * (i + 1), 1) for i in range(after)]
            pieces = [x if n == size else x.narrow(axis, start, n) for start, n in spans if n]
            x = torch.cat(pieces, axis) if len(pieces) > 1 else x
        return x

    return editor.trace(pad, x, at=node)


def _per_axis(given: Any, axes: int) -> list[int]:
    listed = [given] if isinstance(given, int) else list(given)
    return listed * axes if len(listed) == 1 else listed
