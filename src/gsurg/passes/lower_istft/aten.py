"""`lower-istft` on a torch program."""

from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes._shared.complex_numbers import fourier
from gsurg.passes._shared.complex_numbers.pair import Pair, Unsupported
from gsurg.passes._shared.complex_numbers.splitter import Splitter
from gsurg.passes._shared.istft_head import linear
from gsurg.passes._shared.istft_head.head import Head
from gsurg.passes._shared.istft_head.stacked import unstack
from gsurg.passes._shared.signal.mirror import OnnxMirror
from gsurg.passes._shared.spectral.synthesis import Synthesis
from gsurg.passes._shared.spectral.torch_istft import synthesize
from gsurg.passes._shared.spectral.torch_stft import settings_of
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.rebuild import clone
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext, *, form: str) -> ExportedProgram:
    """Lower each call of `torch.istft`. If there is none, probe for an iSTFT that is written by hand."""
    editor = Editor(clone(program))
    if calls := [node for node in editor.graph.nodes if nodes.op(node) == "istft"]:
        for node in calls:
            _lower_call(editor, node, form, context)
        return editor.finish()

    real = context.program.succeeded_by(Splitter(unstack(editor.program)).split())
    mirror = OnnxMirror(real)
    if not (found := linear.find(context, real, mirror)):
        return program
    if context.program.is_complex():
        context.note("split the complex numbers, since the iSTFT starts among them")
    editor = Editor(real.model)
    for head in found:
        synthesis, end = linear.lower(head, form, context), mirror.sources[head.output]
        measured = head.length and editor.inputs()[head.length.input]
        sources = [mirror.sources[value] for value in head.sources]
        editor.replace(end, editor.trace(partial(_lowered, head, synthesis, form), sources, measured, at=end))
    return editor.finish()


def _lower_call(editor: Editor, node: Node, form: str, context: PassContext) -> None:
    def lowered(given: dict[str, Any]) -> torch.Tensor:
        wave = fourier.istft(None, given | {"self": Pair(given["self"].real, given["self"].imag)}, form)
        return torch.complex(*wave) if given["return_complex"] else wave

    given, spectrum = settings_of(node, editor), nodes.example(node.args[0])
    try:
        synthesis = fourier.describe_istft(given, int(spectrum.shape[-2]))
    except Unsupported as reason:
        context.decline(nodes.describe_node(node), str(reason))
        return
    context.changed("lower-istft", [node.name])
    context.note(f"lowered {node.name!r}: {synthesis.describe(form, spectrum.element_size() // 2)}")
    editor.replace(node, editor.trace(lowered, given, at=node))


def _lowered(head: Head, synthesis: Synthesis, form: str, sources: list[Any], measured: Any) -> torch.Tensor:
    joined = torch.cat(sources, head.axis) if len(sources) > 1 else sources[0]
    spectrum = _permuted(joined, linear.spectrum_order(head))
    if sorted(head.step["layout"]["axes"]) != ["batch", "channels", "frames"]:
        spectrum = spectrum.reshape(-1, len(synthesis.basis), spectrum.shape[-1])
    length = head.length and (
        measured.item() if head.length.axis is None else measured.shape[head.length.axis]
    )
    wave = synthesize(spectrum, synthesis, form, length)

    sizes, order = linear.result_layout(head)
    wave = _permuted(wave if sizes == [-1] else wave.reshape(*sizes, wave.shape[1]), order)
    dtype = getattr(torch, head.step["result"]["type"])
    return wave if wave.dtype == dtype else wave.to(dtype)


def _permuted(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    return tensor if order == sorted(order) else tensor.permute(order)
