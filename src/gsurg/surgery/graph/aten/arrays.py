"""Converts between torch's values and NumPy arrays."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from gsurg.host.formula import Array
from gsurg.surgery.private_api.torch import unset_fake_temporarily


def to_array(value: Any) -> Any:
    """Copy a tensor, a number or a list of them to NumPy. A complex tensor gets a last axis of 2."""
    if isinstance(value, list | tuple):
        return [to_array(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return None if value is None else np.asarray(value)
    value = value.detach().cpu().resolve_conj().resolve_neg()
    value = torch.view_as_real(value) if value.is_complex() else value
    if value.dtype == torch.bfloat16:
        return value.float().numpy().astype(ml_dtypes.bfloat16)
    return np.array(value.numpy(), order="C")


def to_tensor(array: Any) -> torch.Tensor:
    """Copy an array to torch."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    tensor = torch.from_numpy(np.array(array, order="C"))
    # NumPy gives an empty array strides of 0, on which ExecuTorch aborts.
    return tensor if tensor.numel() else tensor.new_empty(tensor.shape)


def to_value(array: Any, like: Any) -> Any:
    """Undo `to_array`, giving a value of the same kind as `like`."""
    if isinstance(like, list | tuple):
        return [to_value(*pair) for pair in zip(array, like, strict=True)]
    if not isinstance(like, torch.Tensor):
        return None if array is None else np.asarray(array).item()
    tensor = to_tensor(np.asarray(array))
    return torch.view_as_complex(tensor) if like.is_complex() else tensor


def constant(array: Array, like: torch.Tensor) -> torch.Tensor:
    """Make a tensor of `like`'s type while tracing, so that the graph holds a weight and no cast."""
    dtype = like.dtype
    with unset_fake_temporarily(), disable_proxy_modes_tracing():
        return torch.from_numpy(np.array(array, order="C")).to(dtype)
