"""The noise that stands in for random operators. It is the same at every level, so that levels can be compared."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

POOL_SIZE = 4099  # a prime, so that the noise does not repeat along any axis of a usual size
CHIRP_SEED = 0
"""Stands for a chirp in place of noise, which is all that a `.pte` file can be made to repeat."""


def assign_seeds(names: Sequence[str], earlier: Mapping[str, int]) -> dict[str, int]:
    """Give each random value its seed from the earlier stage: by name, or by order if it was renamed."""
    spare = [seed for name, seed in earlier.items() if name not in names]
    first_new = max(earlier.values(), default=0) + 1
    spare += range(first_new, first_new + len(names))
    return {name: earlier[name] if name in earlier else spare.pop(0) for name in names}


def uniform_pool(seed: int) -> Any:
    return np.random.default_rng(seed).random(POOL_SIZE)


def normal_pool(seed: int) -> Any:
    return np.random.default_rng(seed).normal(size=POOL_SIZE)


def nudge_steps(ulp: float, seed: int) -> Any:
    """Draw a pool of relative errors around one ulp. None is near zero, so that every element moves."""
    return ulp * (0.5 + 1.5 * uniform_pool(seed))
