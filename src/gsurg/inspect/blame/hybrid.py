"""Runs A with some of its nodes computed by B.

The two models hand values to each other, so they may be of any level.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from gsurg.inspect.blame.effect import Effect
from gsurg.inspect.diff.drift import fitted
from gsurg.inspect.diff.numerics import Numerics
from gsurg.inspect.diff.sides import Pairing, Trial
from gsurg.inspect.diff.sketch import Sketch
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.samples.playback import on_host
from gsurg.surgery.verify.hearing import Hearing, share_moved
from gsurg.surgery.verify.metrics import EXACT_SNR, compare


class Unmeasurable(Exception):
    """B's part does not run by itself."""


@dataclass
class _Half:
    """One of the two models. Values go in and come out under A's names."""

    program: Program
    feeds: Arrays
    sketches: dict[str, Sketch]
    own_names: dict[str, str]
    """This model's name for each value of A."""

    def __post_init__(self) -> None:
        self.producers = {name: row for row in self.program.rows() for name in row.outputs if name}
        self._in_a = {own: name for name, own in self.own_names.items()}

    def first_reached(self, wanted: Sequence[str], stops: Collection[str]) -> list[str]:
        """Walk back from these values, by their own names, and list the `stops` that end the walk."""
        seen, reached = set[str](), []
        pending = [name for each in wanted if each in self.producers for name in self.producers[each].inputs]
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            if self._in_a.get(name) in stops:
                reached.append(self._in_a[name])
            elif name in self.producers:
                pending += self.producers[name].inputs
        return reached

    def run(self, wanted: Sequence[str], given: Arrays) -> Arrays:
        """Compute values by their own names. Raises RunError."""
        owns = {self.own_names[name]: value for name, value in given.items()}
        override = {own: _like(value, self.sketches.get(own)) for own, value in owns.items()}
        return self.program.session(Probe(wanted, override))(self.feeds | override)


def _like(value: Any, other: Sketch | None) -> Any:
    """Give a value the type and shape of its counterpart, if it can take them."""
    return value if (found := fitted(value, other)) is None else found


class Hybrid:
    def __init__(self, pairing: Pairing, trial: Trial, numerics: Numerics) -> None:
        """`numerics` were traced on `trial`."""
        a, b = pairing.a, pairing.b
        self._steps, self._rows = (a.steps, b.steps), a.snapshot.rows
        self._pairs = {drift.a: drift.b for drift in numerics.drifts}
        same = {name: name for row in a.program.rows() for name in row.outputs if name}
        self._a = _Half(a.program, trial.feeds[0], numerics.surveys[0].sketches, same)
        self._b = _Half(b.program, trial.feeds[1], numerics.surveys[1].sketches, self._pairs)
        self._changed = {
            drift.a
            for drift in numerics.drifts
            if drift.own is None or drift.own.max_error or drift.own.problem
        }
        self._outputs = [port.name for port in a.program.signature().outputs]
        self._durations = list(a.program.decisions.durations)
        truth = self._a.run([*self._outputs, *self._durations], {})
        # Both models get A's durations. If one moved, the audio after it could not be compared.
        self._held = {name: truth[name] for name in self._durations}
        self._truth = self._finished(truth)
        self._hearing = Hearing([self._truth])

    def changed_nodes(self) -> list[Row]:
        """List the nodes of A that B computes otherwise, even when it is fed A's values."""
        return [row for row in self._rows if not self._changed.isdisjoint(row.outputs)]

    def effect(self, nodes: Sequence[Row]) -> Effect:
        """Take these nodes from B, and all others from A. Raises Unmeasurable."""
        from_b = {name for row in nodes for name in row.outputs} & self._changed
        try:
            found = self._compute([*self._outputs, *self._durations], from_b)
            result = self._finished(found)
        except RunError:  # the rest of A fails on what B gave
            return Effect(-EXACT_SNR)
        return self._judged(result, share_moved((each, found[name]) for name, each in self._held.items()))

    def unpaired_end(self) -> tuple[Row, Effect] | None:
        """Measure the last part of B, if it has no node for one of A's outputs, as where a host step does that work."""
        loose = [name for name in self._outputs if name in self._a.producers and name not in self._pairs]
        own = [port.name for port in self._b.program.signature().outputs]
        paired = {name: self._pairs[name] for name in self._changed}
        if not loose:
            return None
        with suppress(RunError):
            ends = [name for name, each in paired.items() if each in own]
            needed = [*self._b.first_reached(own, self._changed), *ends]
            given = self._a.run(needed, {}) if needed else {}
            raw = self._b.run(own, given)
            raw |= {paired[name]: _like(given[name], self._b.sketches.get(paired[name])) for name in ends}
            result = on_host(self._steps[1].after, raw)
            if shared := {name: each for name, each in result.items() if name in self._truth}:
                return self._a.producers[loose[0]], self._judged(self._truth | shared, None)
        return None

    def _compute(self, names: Sequence[str], from_b: set[str]) -> Arrays:
        """Compute values, each by its own side. The sides take turns, as often as one needs values of the other."""
        needs = self._handovers(names, from_b)
        order = TopologicalSorter({name: set(needed) - self._held.keys() for name, needed in needs.items()})
        try:
            order.prepare()
        except CycleError:  # the two graphs order these values differently
            raise Unmeasurable from None
        known: Arrays = {}
        while ready := order.get_ready():
            for half in (self._a, self._b):
                if wanted := [name for name in ready if (name in from_b) == (half is self._b)]:
                    at_hand = known | self._held
                    known |= self._run(half, wanted, {n: at_hand[n] for name in wanted for n in needs[name]})
            order.done(*ready)
        return known

    def _handovers(self, names: Sequence[str], from_b: set[str]) -> dict[str, list[str]]:
        """List what each value needs from the other side, and so on for those values."""
        stops_a, stops_b = from_b | self._held.keys(), (self._changed - from_b) | self._held.keys()
        needs, pending = dict[str, list[str]](), list(names)
        while pending:
            if (name := pending.pop()) not in needs:
                half, stops = (self._b, stops_b) if name in from_b else (self._a, stops_a)
                needs[name] = half.first_reached([half.own_names.get(name, name)], stops)
                pending += [each for each in needs[name] if each not in self._held]
        return needs

    def _run(self, half: _Half, names: Sequence[str], given: Arrays) -> Arrays:
        if half is self._a:
            return half.run(names, given)
        try:
            found = half.run([self._pairs[name] for name in names], given)
        except RunError:
            raise Unmeasurable from None
        return {name: _like(found[self._pairs[name]], self._a.sketches.get(name)) for name in names}

    def _finished(self, values: Arrays) -> Arrays:
        return on_host(self._steps[0].after, {name: values[name] for name in self._outputs})

    def _judged(self, result: Arrays, moved: float | None) -> Effect:
        snr = min(compare(name, "", each, result.get(name)).snr for name, each in self._truth.items())
        return Effect(snr, self._hearing.compare([(self._truth, result)], moved))
