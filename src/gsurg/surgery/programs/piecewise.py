"""Runs a program one piece at a time, so that every value can be seen while few are in memory."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe, Session

Sessions = dict[tuple[tuple[str, ...], ...], Session]
"""Loaded pieces. Runs that are given the same dictionary load each piece only once between them."""
_BYTES_PER_ELEMENT = 4
"""Sizes are estimates, and nearly all large values are float32."""


class PiecewiseRun:
    """One run on one sample, which advances as the `wanted` values are taken from it.

    A value is held until it has been taken and its last reader has run. A value that follows from the weights
    alone is not held, but computed again where it is needed.
    """

    def __init__(self, program: Program, feeds: Arrays, wanted: Iterable[str]) -> None:
        self._program, self._feeds, self._wanted = program, feeds, set(wanted)
        self._rows = program.rows()
        self._producers = {name: i for i, row in enumerate(self._rows) for name in row.outputs if name}
        self._held: Arrays = {}
        self._to_run = set(self.rows_for(self._wanted))
        self._readers = _count_readers(self._to_run)

    def fork(self, feeds: Arrays | None = None) -> Self:
        """Return a copy that advances independently. Before the first `take`, it may be given other feeds."""
        twin = copy.copy(self)
        twin._feeds = self._feeds if feeds is None else feeds
        twin._wanted, twin._to_run = set(self._wanted), set(self._to_run)
        twin._held, twin._readers = dict(self._held), self._readers.copy()
        return twin

    def rows_for(self, names: Iterable[str]) -> list[Row]:
        """List the nodes that must run to compute these values, in topological order."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in self._held and (i := self._producers.get(name)) is not None and i not in found:
                found.add(i)
                pending += self._rows[i].inputs
        return [self._rows[i] for i in sorted(found)]

    def take(
        self,
        names: Sequence[str],
        *,
        force: Mapping[str, Any] | None = None,
        weights: Mapping[str, Any] | None = None,
        sessions: Sessions | None = None,
    ) -> Arrays:
        """Compute these values. If that raises RunError, the run stays where it was.

        `force` has replacements for some of `names`, which all their readers get instead of what was computed.
        `weights` has replacements for constants, which count for this piece only.
        """
        force, sessions = force or {}, {} if sessions is None else sessions
        rows = self.rows_for(names)
        reads = _count_readers(self._to_run.intersection(rows))

        def is_needed(name: str) -> bool:
            return name in self._wanted or self._readers[name] > reads[name]

        known = {**self._held, **force, **(weights or {})}
        given = {name: known[name] for row in rows for name in row.inputs if name in known}
        varying = {*self._feeds, *self._held, *force}
        kept: list[str] = []
        for row in rows:
            if not varying.isdisjoint(row.inputs):
                varying.update(outputs := list(filter(None, row.outputs)))
                kept += filter(is_needed, outputs)

        results = self._feeds | self._held
        if fetch := tuple(name for name in dict.fromkeys([*kept, *names]) if name not in results):
            if (key := (fetch, tuple(given))) not in sessions:
                sessions[key] = self._program.session(Probe(fetch=fetch, override=given))
            results |= sessions[key](self._feeds | given)

        self._wanted.difference_update(names)
        held = {**self._held, **{name: results[name] for name in kept}, **force}
        self._held = {name: value for name, value in held.items() if is_needed(name)}
        self._to_run.difference_update(rows)
        self._readers.subtract(reads)
        return {name: results[name] for name in names}


def _count_readers(rows: Iterable[Row]) -> Counter[str]:
    return Counter(name for row in rows for name in set(row.inputs))


def pieces(names: Sequence[str], counts: Mapping[str, int], max_bytes: int) -> Iterator[list[str]]:
    """Split `names` into consecutive lists whose values take about `max_bytes` each.

    `counts` has each value's number of elements. One that it lacks is taken to be as large as the one before.
    """
    piece: list[str] = []
    total = size = 0
    for name in names:
        size = counts[name] * _BYTES_PER_ELEMENT if name in counts else size
        if piece and total + size > max_bytes:
            yield piece
            piece, total = [], 0
        piece.append(name)
        total += size
    if piece:
        yield piece


def record(
    program: Program, samples: Sequence[Arrays], names: Sequence[str], max_bytes: int
) -> Iterator[Arrays]:
    """Yield the named values on one sample after another, about `max_bytes` of them at a time.

    `names` are in topological order. Raises RunError, which names the first value that cannot be computed.
    """
    try:
        largest = max(samples, key=lambda feeds: sum(getattr(each, "size", 0) for each in feeds.values()))
        counts = program.element_counts(largest)
    except RunError:
        counts = {}  # the bisection below finds the value that fails
    sessions: Sessions | None = {} if len(samples) > 1 else None
    for feeds in samples:
        run = PiecewiseRun(program, feeds, names)
        pending = list(pieces(names, counts, max_bytes))[::-1]
        while pending:
            piece = pending.pop()
            try:
                yield run.take(piece, sessions=sessions)
            except RunError as error:
                if len(piece) == 1:
                    raise RunError(f"{piece[0]!r} cannot be computed: {error}") from error
                pending += [piece[len(piece) // 2 :], piece[: len(piece) // 2]]
