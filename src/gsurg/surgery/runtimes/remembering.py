"""A session that does not run twice on the same inputs. A check asks for the original's outputs from many places."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import Session

_MOST_BYTES = 16 << 20
"""The first samples are those that are asked for again, so later ones are simply not kept."""


class Remembering:
    def __init__(self, session: Session) -> None:
        self._session, self._room = session, _MOST_BYTES
        self._known: dict[Hashable, Arrays] = {}

    def __call__(self, feeds: Mapping[str, Any]) -> Arrays:
        return self.run_by(lambda session, given: session(given), feeds)

    def run_by(self, run: Callable[[Session, Mapping[str, Any]], Arrays], feeds: Mapping[str, Any]) -> Arrays:
        """Have `run` call the session, unless the outputs are known."""
        if not all(isinstance(each, np.ndarray) and each.dtype != object for each in feeds.values()):
            return run(self._session, feeds)
        key = frozenset(
            (name, each.dtype, each.shape, hashlib.blake2b(each.tobytes()).digest())
            for name, each in feeds.items()
        )
        if key not in self._known:
            outputs = run(self._session, feeds)
            if (size := sum(getattr(each, "nbytes", _MOST_BYTES) for each in outputs.values())) > self._room:
                return outputs
            self._known[key], self._room = outputs, self._room - size
        return copy.deepcopy(self._known[key])
