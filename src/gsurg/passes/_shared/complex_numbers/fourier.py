"""Fourier transforms as real matrix products and convolutions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from gsurg.passes._shared.complex_numbers import pair
from gsurg.passes._shared.complex_numbers.pair import Pair, Unsupported
from gsurg.passes._shared.spectral import dft, synthesis
from gsurg.passes._shared.spectral.torch_istft import synthesize
from gsurg.surgery.graph.aten.arrays import constant
from gsurg.surgery.private_api.torch import schema_of

_LARGEST_DENSE = 4096
"""A dense basis of this size is 128 MB. A longer transform takes Cooley and Tukey's two steps, with small matrices."""
_NORMS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""The power of its length that a forward transform is divided by."""


def _dft(z: Pair, n: Any, count: Any, sign: int, power: float, one_sided: bool = False) -> Pair:
    """Compute the first `count` terms of the DFT of the last axis, divided by `n ** power`.

    `one_sided` counts each inner element twice, which makes the real part an inverse real FFT.
    """
    z = _fitted(z, n // 2 + 1 if one_sided else n)
    like, size = z.tensor, z.tensor.shape[-1]
    if not isinstance(n, int):
        return _product(z, _dynamic_basis(like, n, count, sign, power, one_sided))
    weights = (dft.multiplicity(n)[:size] if one_sided else np.ones(size)) / n**power
    rows = max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)
    if n <= _LARGEST_DENSE or rows == 1:
        return _product(z, _constants(dft.roots(count, size, n, sign) * weights, like))

    columns = n // rows
    z = z.map(lambda x: functional.pad(x * constant(weights, like), (0, n - size)))
    z = _dft(z.map(lambda x: x.unflatten(-1, (rows, columns)).mT), rows, rows, sign, 0)
    z = pair.multiply(z, _constants(dft.roots(columns, rows, n, sign), like))
    z = _dft(z.map(lambda x: x.mT), columns, columns, sign, 0)
    return z.map(lambda x: x.mT.flatten(-2)[..., :count])


def _fitted(z: Pair, size: Any) -> Pair:
    """Cut the last axis to `size`. A shorter one is padded only if it is dynamic; otherwise the basis is cut."""
    now = z.tensor.shape[-1]
    if isinstance(now, int) and isinstance(size, int):
        return z if now <= size else z.map(lambda x: x[..., :size])
    if torch.fx.experimental.symbolic_shapes.statically_known_true(now == size):
        return z
    return z.map(lambda x: functional.pad(x, (0, size)).narrow(-1, 0, size))


def _constants(array: Any, like: torch.Tensor) -> Pair:
    return Pair(constant(array.real, like), constant(array.imag, like))


def _dynamic_basis(like: torch.Tensor, n: Any, count: Any, sign: int, power: float, one_sided: bool) -> Pair:
    index, length = torch.arange(like.shape[-1]), torch.scalar_tensor(n, dtype=torch.int64)
    turns = (torch.arange(count)[:, None] * index % length).to(like.dtype) / length.to(like.dtype)
    weights = length.to(like.dtype) ** -power
    if one_sided:
        weights = weights * (1 + (2 * index % length != 0).to(like.dtype))
    return pair.polar(weights, turns * (sign * 2 * math.pi))


def _product(z: Pair, basis: Pair, apply: Callable[..., torch.Tensor] = functional.linear) -> Pair:
    """Multiply by a complex basis, where `apply(x, part)` is the real product with one of its parts."""
    by_cos, by_sin = (z.map(lambda x, part=part: apply(x, part)) for part in basis)
    return Pair(pair.minus(by_cos.re, by_sin.im), pair.plus(by_sin.re, by_cos.im))


def _along(z: Pair, dim: int, transform: Callable[[Pair], Pair]) -> Pair:
    if dim in (-1, z.tensor.ndim - 1):
        return transform(z)
    return transform(z.map(lambda x: x.transpose(dim, -1))).map(lambda x: x.transpose(dim, -1))


def _transform(z: Any, dims: Any, sizes: Any, kind: str, sign: int, power: float) -> Any:
    """Transform several axes. `kind` is r2c, c2c or c2r, and the one-sided axis is the last of `dims`."""
    z = Pair.of(z)
    if not z.tensor.is_floating_point():
        z = z.map(torch.Tensor.float)
    steps = []
    for index, (dim, size) in enumerate(zip(dims, sizes or [None] * len(dims), strict=True)):
        own = kind if index == len(dims) - 1 else "c2c"
        now = z.tensor.shape[dim]
        is_default = size is None or (isinstance(size, int) and size == -1)
        n = (2 * (now - 1) if own == "c2r" else now) if is_default else size
        count = n // 2 + 1 if own == "r2c" else n
        steps.append((dim, partial(_dft, n=n, count=count, sign=sign, power=power, one_sided=own == "c2r")))
    for dim, step in reversed(steps) if kind == "r2c" else steps:
        z = _along(z, dim, step)
    return z.dense().re if kind == "c2r" else z


def _public(kind: str, sign: int, inverse: bool) -> Callable[[Any, dict[str, Any]], Any]:
    """Make the rule for a function of `torch.fft`, of one axis or of several."""

    def rule(_: Any, given: dict[str, Any]) -> Any:
        dims, sizes = ([given["dim"]], [given["n"]]) if "n" in given else (given["dim"], given["s"])
        rank = Pair.of(given["self"]).tensor.ndim
        dims = dims if dims is not None else range(rank - len(sizes or range(rank)), rank)
        power = _NORMS[given["norm"]]
        return _transform(given["self"], dims, sizes, kind, sign, 1 - power if inverse else power)

    return rule


def _decomposed(operator: Any, given: dict[str, Any]) -> Any:
    kind, dims = schema_of(operator).name[-3:], given["dim"]
    sizes = [*[None] * (len(dims) - 1), given.get("last_dim_size")]
    sign = 1 if kind == "c2r" or not given.get("forward", True) else -1
    kind = kind if given.get("onesided", True) else "c2c"
    return _transform(given["self"], dims, sizes, kind, sign, given["normalization"] / 2)


def window_of(given: dict[str, Any]) -> Any:
    """Return the window among an STFT's or iSTFT's settings. Raises Unsupported if no fixed kernel can hold it."""
    if given.get("align_to_window"):
        raise Unsupported("align_to_window is set")
    if given["window"] is None:
        raise Unsupported("its window is complex, or depends on the model's inputs")
    return given["window"]


def _stft(_: Any, given: dict[str, Any]) -> Any:
    n_fft, is_complex, z = given["n_fft"], isinstance(given["self"], Pair), Pair.of(given["self"])
    one_sided = not is_complex if given["onesided"] is None else given["onesided"]
    basis = dft.analysis(window_of(given), one_sided=one_sided) / n_fft ** (0.5 * given["normalized"])

    def analyse(wave: torch.Tensor, part: Any) -> torch.Tensor:
        clips = wave.reshape(1, 1, -1) if wave.ndim == 1 else wave.unsqueeze(1)
        if given.get("center"):
            clips = functional.pad(clips, (n_fft // 2, n_fft // 2), given["pad_mode"])
        frames = functional.conv1d(clips, constant(part[:, None], wave), stride=given["hop_length"])
        return frames[0] if wave.ndim == 1 else frames

    result = _product(z, Pair(basis.real, basis.imag), analyse)
    as_complex = is_complex if given["return_complex"] is None else given["return_complex"]
    return result if as_complex else torch.stack(result.dense(), -1)


def describe_istft(given: dict[str, Any], bins: int, imaginary: bool = False) -> synthesis.Synthesis:
    """Describe `torch.istft` of real parts followed by imaginary ones. `imaginary` picks that part of its result."""
    n_fft, window = given["n_fft"], window_of(given)
    basis = dft.roots(bins, n_fft, n_fft, 1) * window / n_fft ** (0.5 if given["normalized"] else 1)
    if given["return_complex"]:
        basis = basis * (-1j if imaginary else 1)
    else:
        basis = basis * np.pad(dft.multiplicity(n_fft), (0, n_fft))[:bins, None]
    edge = n_fft // 2 if given["center"] else 0
    trim = edge, edge if given["length"] is None else 0
    rows = np.concatenate([basis.real, -basis.imag])
    return synthesis.Synthesis(rows, given["hop_length"], trim, envelope=window**2)


def istft(_: Any, given: dict[str, Any], form: str = "polyphase") -> Any:
    spectrum = torch.cat(given["self"].dense(), -2)
    batched, bins = spectrum if spectrum.ndim == 3 else spectrum[None], int(spectrum.shape[-2]) // 2
    parts = [
        synthesize(batched, describe_istft(given, bins, imaginary), form, given["length"])
        for imaginary in ((False, True) if given["return_complex"] else (False,))
    ]
    parts = [wave if spectrum.ndim == 3 else wave[0] for wave in parts]
    return Pair(*parts) if given["return_complex"] else parts[0]


# For each function of `torch.fft`: its kind, the sign of its exponent, and whether it is scaled as an inverse.
_FAMILIES = {
    "fft": ("c2c", -1, False),
    "ifft": ("c2c", 1, True),
    "rfft": ("r2c", -1, False),
    "irfft": ("c2r", 1, True),
    "hfft": ("c2r", -1, False),
    "ihfft": ("r2c", 1, True),
}

RULES: dict[str, Callable[[Any, dict[str, Any]], Any]] = {
    **{
        f"fft_{name}{axes}": _public(*family) for name, family in _FAMILIES.items() for axes in ("", "2", "n")
    },
    **dict.fromkeys(("_fft_r2c", "_fft_c2c", "_fft_c2r"), _decomposed),
    "stft": _stft,
    "istft": istft,
}
