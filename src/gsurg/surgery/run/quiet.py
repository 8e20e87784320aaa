"""Keeps the libraries' logs and warnings off the user's terminal."""

import faulthandler
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_libraries(*, debug: bool) -> Iterator[None]:
    """Hide logs and warnings. With `debug`, show them instead, and the Python stack at a crash in native code."""
    if debug:
        faulthandler.enable(sys.__stderr__ or 2)
    logging.disable(logging.NOTSET if debug else logging.ERROR)
    try:
        with warnings.catch_warnings(action="default" if debug else "ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
