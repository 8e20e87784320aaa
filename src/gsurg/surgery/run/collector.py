"""Keeps Python's cycle collector from searching a graph again and again while it is being built."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# New objects between two collections. Python's own figure is 700 or 2,000, and one node is about 30 objects.
_NEW_OBJECTS = 200_000


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Collect garbage less often, but not never: a graph is all cycles, and a search makes many copies of one."""
    youngest, *older = gc.get_threshold()
    if not 0 < youngest < _NEW_OBJECTS:  # the collector is off, or a run on another thread has done this
        yield
        return
    gc.set_threshold(_NEW_OBJECTS, *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


def skip_last_collection() -> None:
    """Spare an exiting process the search of all its objects, which takes a tenth of a short run.

    With torch loaded the search must run, since its bindings report every object that is left as a leak.
    """
    if "torch" not in sys.modules:
        gc.freeze()
