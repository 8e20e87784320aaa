"""Stands in for `torch.istft`, whose operator takes `length` only as a plain number."""

from typing import Any

import torch
from torch.nn import functional


def istft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> torch.Tensor:
    if return_complex or not isinstance(length, torch.SymInt):
        settings = hop_length, win_length, window, center, normalized, onesided, length, return_complex
        return torch.istft(input, n_fft, *settings)
    hop, spectrum = hop_length or n_fft // 4, input if input.ndim == 3 else input[None]
    frames = torch.fft.irfft(spectrum, n_fft, 1, "ortho" if normalized else None)
    window = frames.new_ones(win_length or n_fft) if window is None else window
    margin = n_fft - window.shape[0]
    window = functional.pad(window, (margin // 2, margin - margin // 2))[None, :, None]

    def overlap_add(columns: torch.Tensor) -> torch.Tensor:
        size = (frames.shape[2] - 1) * hop + n_fft
        return functional.fold(columns, (1, size), (1, n_fft), stride=(1, hop))[:, 0, 0]

    envelope = overlap_add(window.square().expand(1, n_fft, frames.shape[2]))
    wave = overlap_add(frames * window) / envelope.clamp(min=torch.finfo(envelope.dtype).tiny)
    wave = functional.pad(wave, (0, length)).narrow(1, n_fft // 2 if center else 0, length)
    return wave if input.ndim == 3 else wave[0]
