"""Loads a session on another core while the check goes on. onnxruntime loads on one thread, and for long."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from gsurg.surgery.runtimes.session import Session

_loads: set[Future[Session]] = set()


def load_in_background(load: Callable[[], Session]) -> Future[Session]:
    pool = ThreadPoolExecutor(1)
    _loads.add(future := pool.submit(load))
    future.add_done_callback(_loads.discard)
    pool.shutdown(wait=False)
    return future


def finish_loading() -> None:
    """Wait for all loads. A fork must not copy a lock that one of them holds."""
    wait(list(_loads))
