"""Gives torch's random operators the fixed noise that ONNX models get, so that levels can be compared."""

from typing import Any

import numpy as np
import torch

from gsurg.surgery.private_api.torch import HigherOrderOperator, TorchDispatchMode, schema_of
from gsurg.surgery.runtimes.probing.seeds import CHIRP_SEED, normal_pool, uniform_pool

_NORMAL = frozenset({"randn", "randn_like", "normal", "normal_", "normal_functional"})
_UNIFORM = frozenset({"rand", "rand_like", "uniform", "uniform_"})


class FixedNoise(TorchDispatchMode):
    """The first random operator under this mode draws from `seed`, the next from `seed + 1`, and so on."""

    supports_higher_order_operators = True

    def __init__(self, seed: int = 1) -> None:
        super().__init__()
        self._seed = seed

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(function, HigherOrderOperator):
            with torch.random.fork_rng(devices=[]):  # this mode does not reach into a branch or a loop
                torch.manual_seed(self._seed)
                return function(*args, **kwargs)
        name = schema_of(function).name.removeprefix("aten::")
        if torch.Tag.nondeterministic_seeded not in function.tags or "attention" in name:
            return function(*args, **kwargs)
        seed, self._seed = self._seed, self._seed + 1
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            result = function(*args, **kwargs)
        if name not in _NORMAL | _UNIFORM or result.is_complex():
            return result

        given = dict(zip((each.name for each in schema_of(function).arguments), args, strict=False)) | kwargs
        draw = normal_pool if name in _NORMAL else uniform_pool
        if name in _NORMAL:
            offset, scale = given.get("mean", 0), given.get("std", 1)
        else:
            offset, scale = given.get("from", 0), given.get("to", 1) - given.get("from", 0)
        noise = torch.from_numpy(np.resize(draw(seed).astype(np.float32), tuple(result.shape)))
        if seed == CHIRP_SEED:
            noise = chirp(result.shape) if name in _NORMAL else chirp(result.shape).abs()
        return result.copy_(offset + scale * noise)


def chirp(shape: torch.Size) -> torch.Tensor:
    """Take the sine of the squared product of each element's places. Like noise, that has every frequency."""
    places = torch.ones(shape)
    for axis in range(len(shape)):
        places = places.cumsum(axis)
    return (places * places).sin()
