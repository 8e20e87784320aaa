"""Replaces, while a model is traced, the calls that would freeze a dynamic size or hide a fixed one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_ISTFT_PARAMETERS = (
    "input n_fft hop_length win_length window center normalized onesided length return_complex"
)


class KeepSizesDynamic(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        # `randn(shape, generator=None)` picks an overload that takes no symbolic size.
        kwargs = {
            key: value for key, value in (kwargs or {}).items() if key != "generator" or value is not None
        }
        if function in (torch.istft, torch.Tensor.istft):
            given = dict(zip(_ISTFT_PARAMETERS.split(), args, strict=False)) | kwargs
            if isinstance(given.get("length"), torch.SymInt) and not given.pop("return_complex", False):
                return _istft(**given)
        return function(*args, **kwargs)


def integer_buffers(model: nn.Module) -> list[tuple[nn.Module, str, torch.Tensor]]:
    buffers = ((module, *each) for module in model.modules() for each in module.named_buffers(recurse=False))
    return [
        (module, name, x)
        for module, name, x in buffers
        if x.ndim == 0 and x.dtype in (torch.int32, torch.int64)
    ]


@contextmanager
def integers_as_constants(model: nn.Module) -> Iterator[None]:
    """Make integer buffers constants, for models that branch on a stride in a buffer, as EnCodec does.

    Tracing hides a buffer's value, but knows that of a scalar which is made during the call.
    """
    found = [(vars(module), name, int(x), x.dtype) for module, name, x in integer_buffers(model)]

    def shadow(*_: Any) -> None:
        for attributes, name, value, dtype in found:
            attributes[name] = torch.tensor(value, dtype=dtype)

    def restore(*_: Any) -> None:
        for attributes, name, _value, _dtype in found:
            attributes.pop(name, None)

    with model.register_forward_pre_hook(shadow), model.register_forward_hook(restore, always_call=True):
        yield


def _istft(
    input: torch.Tensor,
    n_fft: int,
    length: Any,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
) -> torch.Tensor:
    """Compute `torch.istft` with a symbolic `length`, which its own operator takes only as a plain number."""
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
