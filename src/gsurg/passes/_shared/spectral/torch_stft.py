"""Reads the arguments of `torch.stft` and `torch.istft`."""

from typing import Any

import numpy as np
from torch.fx import Node

from gsurg.host.formula import Array
from gsurg.passes._shared.spectral import dft
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor


def settings_of(node: Node, editor: Editor) -> dict[str, Any]:
    """Return the arguments by name, with the default hop, and `n_fft` window values if they are real and constant."""
    given = nodes.arguments(node)
    hop = given["hop_length"] or given["n_fft"] // 4
    return given | {"hop_length": hop, "window": _window(given, editor)}


def _window(given: dict[str, Any], editor: Editor) -> Array | None:
    n_fft = given["n_fft"]
    if given["window"] is None:
        return dft.centred(np.ones(given["win_length"] or n_fft), n_fft)
    window = editor.value(given["window"])
    if window is None or window.is_complex():
        return None
    return dft.centred(window.detach().double().numpy(), n_fft)
