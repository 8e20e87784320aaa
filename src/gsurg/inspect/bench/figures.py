"""Sums up timings in ways that a few disturbed runs do not move."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np

FEWEST_ROUNDS = 6
"""With fewer rounds, even the range of all ratios is no 95% confidence interval for their median."""


def latency(seconds: Sequence[float]) -> dict[str, float]:
    least, middle, slow = np.percentile(np.array(seconds) * 1e3, [0, 50, 90]).tolist()
    return {"min": least, "median": middle, "p90": slow}


def speed(baseline: Sequence[float], seconds: Sequence[float]) -> dict[str, Any]:
    """Compute the median speed-up over the rounds, with the sign test's 95% confidence interval."""
    ratios = sorted(theirs / own for theirs, own in zip(baseline, seconds, strict=True))
    outside = _outside(len(ratios))
    low, high = ratios[outside], ratios[-1 - outside]
    is_clear = len(ratios) >= FEWEST_ROUNDS and not low <= 1 <= high
    return {"median": median(ratios), "low": low, "high": high, "is_clear": is_clear}


def _outside(count: int) -> int:
    """Count the sorted values beyond each end of the interval: a binomial tail of at most 1 in 40."""
    ways, outside = 1, 0
    while 40 * (ways := ways + math.comb(count, outside + 1)) <= 2**count:
        outside += 1
    return outside
