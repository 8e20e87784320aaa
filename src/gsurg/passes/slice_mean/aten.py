"""`slice-mean` on a torch program."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes.slice_mean import NOTHING_FOUND, compose
from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import clone, set_outputs
from gsurg.surgery.graph.aten.retrace import functional
from gsurg.surgery.run.context import PassContext

_PASSES_ON = ("_to_copy", "alias", "clone", "contiguous", "detach", "to")
_KEEPS_MEAN = (*_PASSES_ON, "add", "div", "mul", "permute", "squeeze", "sub", "transpose", "unsqueeze")
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")


@dataclass(frozen=True)
class Half:
    node: Node
    whole: Node
    axis: int
    start: int
    size: int


def run(program: ExportedProgram, context: PassContext, *, channels: int | None) -> ExportedProgram:
    editor = Editor(functional(program))
    interface = Interface.of(editor.program)
    if channels is not None:
        _end_in_a_slice(editor, channels)
    reference = Editor(clone(editor.program))
    noises = _drop_sampling(editor)
    outputs = dict(zip(interface.outputs, nodes.user_outputs(editor.program), strict=True))
    means = {name: half for name, node in outputs.items() if (half := _mean_behind(node, editor, channels))}
    # Without noise to tell them apart, the first half is the mean and the second the scale.
    means = {name: half for name, half in means.items() if not half.start or (noises and len(means) == 1)}
    if not means:
        raise CheckError(NOTHING_FOUND)

    halves = {half.node: half for half in means.values()}
    wholes = {half.whole for half in halves.values()}
    kept = [
        name
        for name, node in outputs.items()
        if wholes.isdisjoint(nodes.ancestors([node], halves.__contains__))
    ]
    for name in outputs.keys() - kept:
        context.note(f"dropped the output {name!r}, which needs the scale")
    for name, half in means.items():
        context.note(f"{name!r} is the mean: {half.size} channels" + ", no longer sampled" * bool(noises))
    for half in halves.values():
        if (narrow := _narrowed(half.whole, half.axis, half, editor)) is None:
            context.decline(
                nodes.describe_node(half.node),
                "no convolution or linear layer with constant weights feeds it",
            )
        else:
            context.changed("slice-into-layer", [half.node.name])
            editor.replace(half.node, narrow)

    for noise in [node for node in reference.graph.nodes if node.name in noises]:
        reference.replace(noise, reference.trace(lambda x: x * 0, noise, at=noise.next))
    for each in (reference, editor):
        ends = dict(zip(interface.outputs, nodes.user_outputs(each.program), strict=True))
        set_outputs(each.program, [ends[name] for name in kept])
        replace(interface, outputs=tuple(kept)).attach(each.program)
    context.bridge.reference = context.program.succeeded_by(reference.finish())
    return editor.finish()


def _end_in_a_slice(editor: Editor, channels: int) -> None:
    whole, *others = nodes.user_outputs(editor.program)
    shape = [size if isinstance(size, int) else None for size in nodes.example(whole).shape]
    axes = [axis for axis in (1, len(shape) - 1) if 0 < axis < len(shape) and shape[axis] == 2 * channels]
    if axes:
        mean = editor.trace(
            lambda x: torch.ops.aten.slice(x, axes[0], 0, channels), whole, at=editor.graph.output_node()
        )
        set_outputs(editor.program, [mean, *others])
    elif channels not in shape:
        raise CheckError(f"the first output has no axis of {2 * channels} channels, to keep {channels} of.")


def _drop_sampling(editor: Editor) -> set[str]:
    """`mean + scale * noise` becomes `mean`. Returns the names of those noises."""
    noises = set()
    for node in [
        node for node in editor.graph.nodes if nodes.op(node) == "add" and len(node.all_input_nodes) == 2
    ]:
        for mean, term in (node.all_input_nodes, node.all_input_nodes[::-1]):
            if nodes.op(term) == "mul" and (noise := _noise_in(term)):
                noises.add(noise.name)
                node.replace_all_uses_with(mean)
                break
    return noises


def _noise_in(node: Node, depth: int = 5) -> Node | None:
    if nodes.op(node) in ("randn", "randn_like"):
        return node
    factors = node.all_input_nodes if depth and nodes.op(node) in ("mul", *_PASSES_ON) else ()
    return next(filter(None, (_noise_in(factor, depth - 1) for factor in factors)), None)


def _mean_behind(node: Node, editor: Editor, channels: int | None) -> Half | None:
    """Past any constant scaling of the latents."""
    while nodes.op(node) in _KEEPS_MEAN:
        computed = [each for each in node.all_input_nodes if editor.value(each) is None]
        if len(computed) != 1:
            return None
        node = computed[0]
    cut = node.args[0] if nodes.op(node) == "getitem" else node
    if nodes.op(cut) not in ("chunk", "narrow", "slice", "split", "split_with_sizes"):
        return None
    given, whole = nodes.arguments(cut), cut.args[0]
    axis = given["dim"] % nodes.example(whole).ndim
    full, size = nodes.example(whole).shape[axis], nodes.example(node).shape[axis]
    if (
        not isinstance(full, int)
        or not isinstance(size, int)
        or full != 2 * size
        or channels not in (None, size)
    ):
        return None
    start = (
        (given["start"] or 0) % full
        if cut is node
        else sum(p.shape[axis] for p in nodes.example(cut)[: node.args[1]])
    )
    return Half(node, whole, axis, start, size) if start in (0, size) and given.get("step", 1) == 1 else None


def _narrowed(node: Node, axis: int, half: Half, editor: Editor) -> Node | None:
    """Writes the layer again with only the half's channels, if that can be done."""
    rank, given = nodes.example(node).ndim, nodes.arguments(node) if node.op == "call_function" else {}
    if nodes.op(node) in ("permute", "transpose"):
        order = [each % rank for each in given.get("dims") or range(rank)]
        if "dim0" in given:
            order[given["dim0"]], order[given["dim1"]] = order[given["dim1"]], order[given["dim0"]]
        inner = _narrowed(node.args[0], order[axis], half, editor)
        return inner and editor.trace(lambda x: x.permute(order), inner, at=half.node)

    parameters = _parameters(node, editor)
    if parameters is None or axis != rank - parameters[0].ndim + 1:
        return None
    weight, bias = parameters
    only_mixes = nodes.op(node) in _CONVOLUTIONS and {*weight.shape[2:], *given["stride"]} == {1}
    if only_mixes and (isinstance(given["padding"], str) or not any(given["padding"])):
        # A `quant_conv` reads all channels of the convolution before it, so the two become one.
        earlier = node.args[0]
        if (
            nodes.op(earlier) == nodes.op(node)
            and len(earlier.users) == 1
            and (own := _parameters(earlier, editor))
        ):
            node, (weight, bias) = earlier, compose(weight, bias, *own)

    def part(array: Any) -> Node | None:
        rows = slice(half.start, half.start + half.size)
        return None if array is None else editor.constant(torch.from_numpy(array[rows]), f"{node.name}_mean")

    return editor.trace(
        lambda *tensors: node.target(*tensors, *node.args[3:], **node.kwargs),
        node.args[0],
        part(weight),
        part(bias),
        at=half.node,
    )


def _parameters(node: Node, editor: Editor) -> tuple[Any, Any] | None:
    if (
        nodes.op(node) not in (*_CONVOLUTIONS, "linear")
        or (given := nodes.arguments(node)).get("groups", 1) != 1
    ):
        return None
    weight, bias = (given[name] and editor.value(given[name]) for name in ("weight", "bias"))
    if weight is None or weight.dtype == torch.bfloat16 or (bias is None and given["bias"] is not None):
        return None
    return weight.detach().numpy(), None if bias is None else bias.detach().numpy()
