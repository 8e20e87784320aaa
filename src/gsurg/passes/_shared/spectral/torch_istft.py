"""The lowered iSTFT as torch code, to be traced into a program."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from gsurg.host.formula import Array
from gsurg.passes._shared.spectral.synthesis import SMALLEST_ENVELOPE, Synthesis
from gsurg.surgery.graph.aten.arrays import constant
from gsurg.surgery.graph.aten.rebuild import hint


def synthesize(spectrum: torch.Tensor, synthesis: Synthesis, form: str, length: Any = None) -> torch.Tensor:
    """Turn a real [batch, channels, frames] spectrum into [batch, samples], cut or padded to any `length`."""

    def overlap_add(x: torch.Tensor, frames: Array) -> torch.Tensor:
        kernel = constant(synthesis.kernel(frames, form), x)
        if form == "transposed":
            return functional.conv_transpose1d(x, kernel, stride=synthesis.hop)
        return functional.conv1d(x, kernel, padding=synthesis.overlap - 1)

    blocks = overlap_add(spectrum, synthesis.basis)
    if synthesis.envelope is not None:
        # Each clip gets its own envelope: XNNPACK gives wrong values when it broadcasts over a dynamic batch.
        ones = torch.ones(spectrum.shape[0], 1, spectrum.shape[2], dtype=spectrum.dtype)
        envelope = overlap_add(ones, synthesis.envelope[None])
        smallest = max(SMALLEST_ENVELOPE, torch.finfo(spectrum.dtype).tiny)
        blocks = blocks / (envelope.clamp(min=smallest) if synthesis.guarded else envelope)
    wave = (blocks if form == "transposed" else blocks.transpose(1, 2)).flatten(1)

    start, end = synthesis.cut
    if min(start, end) < 0:
        wave = functional.pad(wave, (max(-start, 0), max(-end, 0)))
    if max(start, end) > 0:
        wave = wave[:, max(start, 0) : -end if end > 0 else None]
    wave = _with_edges(wave, synthesis)
    if length is None:
        return wave
    # Padding by a fixed amount avoids comparing sizes, which tracing would turn into a guard. A little is enough
    # where the length stays near the waveform's own, which a fixed one does not if the frames vary.
    move_together = isinstance(length, int) == isinstance(wave.shape[1], int)
    is_near = move_together and hint(length) <= hint(wave.shape[1]) + synthesis.n_fft
    return functional.pad(wave, (0, 2 * synthesis.n_fft if is_near else length)).narrow(1, 0, length)


def _with_edges(wave: torch.Tensor, synthesis: Synthesis) -> torch.Tensor:
    for factors, from_end in ((synthesis.head, False), (synthesis.tail, True)):
        if factors is not None:
            place = torch.arange(wave.shape[1])
            distance = (place.flip(0) if from_end else place).clamp(max=len(factors))
            table = np.append(factors[::-1] if from_end else factors, 1)
            wave = wave * constant(table, wave).index_select(0, distance)
    return wave
