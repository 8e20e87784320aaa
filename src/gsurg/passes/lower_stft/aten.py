"""`lower-stft` on a torch program. The result stays complex, for `split-complex` to take apart."""

from collections.abc import Callable

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.nn import functional

from gsurg.passes._shared.complex_numbers.fourier import window_of
from gsurg.passes._shared.complex_numbers.pair import Unsupported
from gsurg.passes._shared.spectral import dft
from gsurg.passes._shared.spectral.dense_dft import objection
from gsurg.passes._shared.spectral.torch_stft import settings_of
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.arrays import constant
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.run.context import PassContext

Lowered = tuple[int, Callable[[torch.Tensor], torch.Tensor]]
"""A transform's size, and its new code. The basis is made only when that runs, since it may be huge."""


def run(program: ExportedProgram, context: PassContext, *, force: bool) -> ExportedProgram:
    editor = Editor(program)
    for node in [node for node in editor.graph.nodes if nodes.op(node) in _LOWERINGS]:
        x = node.args[0]
        try:
            if not nodes.example(x).is_floating_point():
                raise Unsupported("it needs a real signal of floats")
            n_fft, lowered = _LOWERINGS[nodes.op(node)](node, editor)
        except Unsupported as error:
            context.decline(nodes.describe_node(node), str(error))
            continue
        if not force and (reason := objection(node, n_fft, nodes.op, lambda each: each.users)):
            context.decline(nodes.describe_node(node), reason)
        else:
            context.changed("stft-as-convolution", [node.name])
            editor.replace(node, editor.trace(lowered, x, at=node))
    return editor.finish()


def _stft(node: Node, editor: Editor) -> Lowered:
    given = settings_of(node, editor)
    n_fft, window = given["n_fft"], window_of(given)

    def stft(x: torch.Tensor) -> torch.Tensor:
        scaled, one_sided = window / n_fft ** (0.5 * given["normalized"]), given["onesided"] is not False
        kernel = constant(dft.convolution_kernel(scaled, one_sided=one_sided), x)
        rows = x.unsqueeze(-2)
        rows = functional.pad(rows, [n_fft // 2] * 2, given["pad_mode"]) if given.get("center") else rows
        both = functional.conv1d(rows, kernel, stride=given["hop_length"])
        parts = both[..., : len(kernel) // 2, :], both[..., len(kernel) // 2 :, :]
        return torch.complex(*parts) if nodes.is_complex(node) else torch.stack(parts, -1)

    return n_fft, stft


def _real_fft(node: Node, editor: Editor) -> Lowered:
    given, example = nodes.arguments(node), nodes.example(node.args[0])
    size = example.shape[given["dim"]]
    n_fft = given["n"] or size
    if not isinstance(size, int) or not isinstance(n_fft, int):
        raise Unsupported("its length, or the size of its input along that axis, is not fixed")
    transform = np.fft.rfft if nodes.op(node) == "fft_rfft" else np.fft.fft

    def fft(x: torch.Tensor) -> torch.Tensor:
        waves = transform(np.eye(min(size, n_fft), n_fft), norm=given["norm"])
        rows = x.transpose(given["dim"], -1)
        rows = rows[..., :n_fft] if size > n_fft else rows
        spectrum = torch.complex(rows @ constant(waves.real, x), rows @ constant(waves.imag, x))
        return spectrum.transpose(given["dim"], -1)

    return n_fft, fft


_LOWERINGS = {"stft": _stft, "fft_fft": _real_fft, "fft_rfft": _real_fft}
