"""`lower-stft` on a torch program. The result stays complex, for `split-complex` to take apart."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.nn import functional

from gsurg.passes.lower_stft import ARCTANGENT, basis, too_slow
from gsurg.surgery.context import PassContext
from gsurg.surgery.formats.aten import nodes
from gsurg.surgery.formats.aten.editor import Editor

_ENDS_THE_SPECTRUM = ("abs", "conv1d", "conv2d", "istft", "linear", "log", "matmul", "sqrt", "sym_size")
Lowered = tuple[int, Callable[[torch.Tensor], torch.Tensor]]


def run(program: ExportedProgram, context: PassContext, *, force: bool) -> ExportedProgram:
    editor = Editor(program)
    for node in [node for node in editor.graph.nodes if nodes.op(node) in _LOWERINGS]:
        x = node.args[0]
        lowered = None if nodes.is_complex(x) else _LOWERINGS[nodes.op(node)](node, editor)
        if lowered is None:
            context.decline(
                nodes.describe_node(node), "it needs a real signal, a constant window and a fixed length"
            )
        elif not force and (reason := too_slow(lowered[0]) or (_reaches_arctangent(node) and ARCTANGENT)):
            context.decline(nodes.describe_node(node), reason)
        else:
            context.changed("stft-as-convolution", [node.name])
            editor.replace(node, editor.trace(lowered[1], x, at=node))
    return editor.finish()


def _stft(node: Node, editor: Editor) -> Lowered | None:
    given = nodes.arguments(node)
    n_fft, dtype = given["n_fft"], nodes.example(node.args[0]).dtype
    window = (
        torch.ones(given["win_length"] or n_fft) if given["window"] is None else editor.value(given["window"])
    )
    if window is None or window.is_complex() or given.get("align_to_window"):
        return None
    margin = n_fft - len(window)
    centred = np.pad(window.detach().double().numpy(), (margin // 2, margin - margin // 2))
    bins = n_fft if given["onesided"] is False else n_fft // 2 + 1
    waves = basis(n_fft, bins) * centred[:, None] / (math.sqrt(n_fft) if given["normalized"] else 1)
    kernel = _as_numpy(np.concatenate([waves.real.T, waves.imag.T])[:, None], dtype)

    def stft(x: torch.Tensor) -> torch.Tensor:
        rows = x.unsqueeze(-2)
        rows = functional.pad(rows, [n_fft // 2] * 2, given["pad_mode"]) if given.get("center") else rows
        both = functional.conv1d(rows, torch.from_numpy(kernel), stride=given["hop_length"] or n_fft // 4)
        parts = both[..., :bins, :], both[..., bins:, :]
        return torch.complex(*parts) if nodes.is_complex(node) else torch.stack(parts, -1)

    return n_fft, stft


def _real_fft(node: Node, editor: Editor) -> Lowered | None:
    given, example = nodes.arguments(node), nodes.example(node.args[0])
    size = example.shape[given["dim"]]
    n_fft = given["n"] or size
    if not isinstance(size, int) or not isinstance(n_fft, int) or not example.is_floating_point():
        return None
    transform = np.fft.rfft if nodes.op(node) == "fft_rfft" else np.fft.fft
    waves = transform(np.eye(size), n_fft, norm=given["norm"])
    real, imag = (_as_numpy(part, example.dtype) for part in (waves.real, waves.imag))

    def fft(x: torch.Tensor) -> torch.Tensor:
        rows = x.transpose(given["dim"], -1)
        return torch.complex(rows @ torch.from_numpy(real), rows @ torch.from_numpy(imag)).transpose(
            given["dim"], -1
        )

    return n_fft, fft


def _as_numpy(array: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    return np.ascontiguousarray(array, torch.empty(0, dtype=dtype).numpy().dtype)


def _reaches_arctangent(node: Node) -> bool:
    pending, seen = [node], {node}
    while pending:
        for user in pending.pop().users:
            if nodes.op(user) in ("angle", "atan", "atan2"):
                return True
            if user not in seen and nodes.op(user) not in _ENDS_THE_SPECTRUM:
                seen.add(user)
                pending.append(user)
    return False


_LOWERINGS = {"stft": _stft, "fft_fft": _real_fft, "fft_rfft": _real_fft}
