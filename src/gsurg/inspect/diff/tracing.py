"""Runs a program piece by piece, so that all of its values can be seen and few are held at once."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gsurg.inspect.diff.sketch import Sketch, as_audio, sketch
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe

OnProgress = Callable[[str, float], None]
"""Is told what is being done, and the share of it that is done."""
_BYTES_AN_ELEMENT = 4
_AUDIO_BYTES = 64 << 20


class Cursor:
    """Goes through one run. It holds a value until its last reader has run and it has been taken."""

    def __init__(self, program: Program, feeds: Arrays, wanted: Iterable[str]) -> None:
        self._program, self._feeds = program, feeds
        self._wanted = set(wanted)
        self._producers = {name: row for row in program.rows() for name in row.outputs if name}
        self._held: Arrays = {}
        self._done: set[Row] = set()
        self._readers = Counter(name for row in self._needed(self._wanted) for name in set(row.inputs))

    def fork(self) -> "Cursor":
        twin = copy.copy(self)
        twin._wanted, twin._done = set(self._wanted), set(self._done)
        twin._held, twin._readers = dict(self._held), self._readers.copy()
        return twin

    def take(self, names: Sequence[str], force: Mapping[str, Any] | None = None) -> Arrays:
        """Raises RunError. Some of `names` may be forced: their readers then get that, not what was computed."""
        force = force or {}
        rows = self._needed(names)
        readers = self._readers - Counter(name for row in rows for name in set(row.inputs))
        fetch = [n for row in rows for n in row.outputs if n and (n in self._wanted or readers[n])]
        known = {**self._held, **force}
        given = {name: known[name] for row in rows for name in row.inputs if name in known}
        results = self._held
        if fetch:
            run = self._program.session(Probe(fetch=fetch, override=given))
            results = results | run(self._feeds | given)

        self._done.update(rows)
        self._readers = readers
        self._wanted.difference_update(names)
        self._held = {n: v for n, v in {**results, **force}.items() if n in self._wanted or readers[n]}
        return {name: results[name] for name in names}

    def _needed(self, names: Iterable[str]) -> list[Row]:
        found: dict[Row, None] = {}
        pending = list(names)
        while pending:
            row = self._producers.get(pending.pop())
            if row is not None and row not in found and row not in self._done:
                found[row] = None
                pending += row.inputs
        return list(found)


def batches(names: Sequence[str], counts: Mapping[str, int], budget: int) -> Iterator[list[str]]:
    """Runs of `names` that each take about `budget` bytes. A value of unknown size counts as the one before."""
    batch: list[str] = []
    total = size = 0
    for name in names:
        size = counts[name] * _BYTES_AN_ELEMENT if name in counts else size
        if batch and total + size > budget:
            yield batch
            batch, total = [], 0
        batch.append(name)
        total += size
    if batch:
        yield batch


@dataclass
class Survey:
    """Every value of one stage on one sample."""

    sketches: dict[str, Sketch] = field(default_factory=dict)
    audio: dict[str, Any] = field(default_factory=dict)
    """The values that look like sound, whole."""
    seen: list[str] = field(default_factory=list)
    """The values that could be computed, in the order of the graph."""
    stopped: str | None = None
    """Why the others could not."""

    def add(self, values: Arrays) -> None:
        for name, value in values.items():
            if (found := sketch(value)) is not None:
                self.sketches[name] = found
            if (wave := as_audio(value)) is not None:
                self.audio[name] = wave
        # The last values are the ones that sound like something.
        while len(self.audio) > 1 and sum(wave.nbytes for wave in self.audio.values()) > _AUDIO_BYTES:
            del self.audio[next(iter(self.audio))]

    def counts(self) -> dict[str, int]:
        return {name: int(np.prod(each.shape)) for name, each in self.sketches.items()}


def survey(program: Program, feeds: Arrays, budget: int, progress: Callable[[float], None]) -> Survey:
    found = Survey()
    found.add(feeds)
    if program.level == "pte":
        found.stopped = "ExecuTorch's runtime shows no inner values"
        return found
    names = [name for row in program.rows() for name in row.outputs if name]
    try:
        counts = program.element_counts(feeds)
    except RunError:
        counts = {}  # it fails somewhere, which the pieces will find
    cursor = Cursor(program, feeds, names)
    pending = list(batches(names, counts, budget))[::-1]
    while pending:
        progress(len(found.seen) / len(names))
        batch = pending.pop()
        try:
            found.add(cursor.take(batch))
            found.seen += batch
        except RunError as error:
            if len(batch) == 1:
                found.stopped = f"{batch[0]!r} cannot be computed: {error}"
                break
            pending += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
    return found
