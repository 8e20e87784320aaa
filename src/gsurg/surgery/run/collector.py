"""Keeps Python's cycle collector from searching a graph again and again while it is being built."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 200_000
"""Between two collections. Python's own figure is 700 or 2,000, and one node is about 30."""


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """It is not turned off, since a graph is all cycles, and a search makes a hundred copies of one."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(youngest and max(youngest, _NEW_OBJECTS), *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


def skip_collection_at_exit() -> None:
    """For a command, whose process need not take its graphs apart before it ends."""
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
