"""Reads the framing, window and padding off a front end's first operator."""

from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.host.stft import padded
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, op, operand
from gsurg.surgery.graph.ports import Arrays

_MATCHED = 8  # this many equal samples of noise mark where the audio starts, and not a chance match


class NoFrontEnd(Exception):
    """The candidate is no spectral front end. The message says why, as a clause."""


def framing(node: ir.Node, recorded: Arrays) -> dict[str, Any]:
    """Guess the hop and the window. The caller tests the guess against the graph's own values."""
    if "framing" in node.meta:  # mirrors `torch.stft`, whose arguments say it
        return dict(node.meta["framing"])
    given: list[Any] = [recorded.get(name_of(operand(node, index))) for index in range(4)]
    if op(node) == "STFT":
        window = np.ones(int(np.ravel(given[3])[0])) if given[2] is None else given[2]
        return {"hop_length": int(np.ravel(given[1])[0]), "window": window}
    kernel = np.squeeze(given[1])
    if kernel.ndim != 2:
        raise NoFrontEnd("its kernel is no Fourier basis")
    # The first row belongs to DC, where the cosine is 1.
    return {"hop_length": max(attribute(node, "strides") or [1]), "window": kernel[0]}


def padding(node: ir.Node, runs: list[tuple[Array, Array]]) -> dict[str, Any]:
    """Work out the padding, from pairs of the audio and the operator's input for it."""
    own = attribute(node, "pads") or [0, 0]
    own_pad = [max(own[: len(own) // 2]), max(own[len(own) // 2 :])]
    clips = [
        (audio.reshape(-1, audio.shape[-1])[0], np.ravel(fed)[: fed.size * audio.shape[-1] // audio.size])
        for audio, fed in runs
    ]
    clips = [(audio, np.pad(fed, own_pad)) for audio, fed in clips]
    audio, fed = clips[0]
    firsts = np.flatnonzero(fed == audio[0]).tolist()
    starts = [at for at in firsts if np.array_equal(fed[at : at + _MATCHED], audio[:_MATCHED])]
    # A front end for a fixed number of frames gets the same length whatever the audio's.
    is_fixed = len({len(fed) for _, fed in clips}) == 1 < len({len(audio) for audio, _ in clips})
    for before in starts:
        length = len(fed) - 2 * before if is_fixed else None
        pad = [before, before if is_fixed else len(fed) - len(audio) - before]
        for mode in ("constant", "reflect", "edge") if min(*pad, length or 0) >= 0 else ():
            step = {"length": length, "pad": pad, "pad_mode": mode}
            if all(np.array_equal(padded(step, x[None])[0], y) for x, y in clips):
                return step
    raise NoFrontEnd("more than padding happens to the audio before it")
