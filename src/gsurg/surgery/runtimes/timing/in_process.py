"""Times sessions that are already loaded, for a pass that reports how much faster its result is."""

import time
from collections.abc import Sequence

from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import Session

_FEWEST_ROUNDS, _MOST_ROUNDS, _ENOUGH_SECONDS = 2, 200, 0.3


def best_seconds(sessions: Sequence[Session], feeds: Arrays) -> list[float]:
    """Run them in turn, so that a busy machine slows all alike, and return each one's shortest time."""
    best, started = [float("inf")] * len(sessions), time.perf_counter()
    for count in range(_MOST_ROUNDS):
        if count >= _FEWEST_ROUNDS and time.perf_counter() - started > _ENOUGH_SECONDS:
            break
        for index, run in enumerate(sessions):
            start = time.perf_counter()
            run(feeds)
            best[index] = min(best[index], time.perf_counter() - start)
    return best
