"""Chooses further samples for one change, as a tester would from reading it, and records what they cannot reach."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.dims import Range
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.isolation import CAN_ISOLATE
from gsurg.surgery.samples import boundaries
from gsurg.surgery.samples.allowance import MOST_SECONDS, Allowance
from gsurg.surgery.samples.family import Family
from gsurg.surgery.samples.invent import is_ordinary, label_of
from gsurg.surgery.samples.pins import Pins, pinned
from gsurg.surgery.samples.playback import Feedback, Links
from gsurg.surgery.samples.sample import STATE_OVER_TIME, Case, Gap, Role, Sample
from gsurg.surgery.samples.size_search import SizeSearch
from gsurg.surgery.samples.state import find_state
from gsurg.surgery.samples.values import Signal
from gsurg.surgery.samples.variations import Variation, Variations

_LONG_FACTORS = (601, 151, 37, 9, 3)
"""A long sample is a multiple of the first, since a model with strides may take multiples only."""
_STATE_STEPS = 8, 1024
"""An error of 1e-6 a step shows after the larger number, at which rounding is still under 80 dB."""
_STATE_STEPS_PER_RUN = 6
"""A step of a model with state is short, and needs no comparison of its own."""
_MOST_DRAWS = 256
"""A fault that tips one decision in fifty shows in so many draws of a single one, 99 times in 100."""
_SHORTEST_DATA_BOUND = 32
"""The typical samples pass any smaller bound on a length that the model predicts."""


class Explorer:
    def __init__(
        self,
        program: Program,
        run: Callable[[Sample], Arrays],
        family: Family,
        known: Sequence[Case],
        declared: Mapping[str, tuple[int, int | None]],
        asked: Mapping[str, Range],
        pins: Pins,
        links: Links,
    ) -> None:
        """`run` is the reference. `declared` are the model's own ranges, and the rest is what the user said."""
        self.pins, self._links = pins, links
        self.program, self._run, self._family, self._asked = program, run, family, asked
        self._declared = declared
        self.first = family.first
        self.variations = Variations(program, self.first.sample.feeds)
        self.variations.signals = [name for name in self.variations.signals if name not in pins]
        self.gaps: list[Gap] = []
        self.shapes = family.shapes({})
        self.allowance = Allowance(program, self.shapes)
        self._tried = {case.sample.label: True for case in known}
        """Whether the reference ran on it, by each sample's label."""
        self.thresholds: list[float] = []

    def cases(self, changed: boundaries.Changed, *, extremes: bool) -> Iterator[Case]:
        """Yield samples that the reference runs on, the most telling first, until the allowance is spent."""
        search = SizeSearch(self._family, self._declared)
        found = boundaries.size_boundaries(changed)
        self.thresholds = boundaries.thresholds(changed)
        # Loud input to a model that predicts its own lengths can ask for any amount of memory.
        is_varied = extremes and not self.program.decisions.sizing
        levels = list(self.variations.of_level(self.thresholds)) if is_varied else []
        controls = list(self.variations.of_controls(changed))
        new_bounds = [each for each in found if each.is_new and each.is_bound]

        if self.first.sample.label not in self._tried:
            self._tried[self.first.sample.label] = True
            yield Case(replace(self.first.sample, role="edge"), self.first.outputs)
        yield from self._named_sizes(search, new_bounds)
        yield from self._rolled_forward(extremes)
        yield from self._called_in_turn(extremes)
        yield from self._neighbours([1], [2])
        yield from self._varied(levels[:2], "extreme")
        yield from self._varied(controls, "edge")
        yield from self._ends(is_varied)
        if count := self.allowance.refused:
            what = f"{count} further sample{'s' if count > 1 else ''}, too costly on a model this large"
            self._miss(what, "give long, short, quiet and loud --inputs")

        for signal in ("silence", "tone") if extremes and self.variations.signals else ():
            yield from self._sized({}, signal)
        by_interest = sorted(found, key=lambda each: (not each.is_new, each.number))
        older = (change for each in by_interest for change in search.around(each))
        small = ({name: size} for size in range(1, 10) for name in self._family.lengths)
        rest = [self._varied(levels[2:], "extreme"), self._neighbours([2, 3, -1], [3])]
        rest.append(self._varied(self.variations.at_other_levels(controls) if levels else (), "extreme"))
        rest += [itertools.chain.from_iterable(map(self._sized, changes)) for changes in (older, small)]
        yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*rest)))

    def redrawn(self) -> Iterator[Case]:
        """Yield fresh noise at several levels, to hunt for an input on which a known inner difference shows."""
        self.allowance.seconds = MOST_SECONDS
        levels = [] if self.program.decisions.sizing else [1.0, 0.1, *self.variations.levels(self.thresholds)]
        longer = {name: 9 * self._family.sizes[name] for name in self._family.lengths[:1]}
        changes = longer if self._is_affordable(longer, MOST_SECONDS / 16) else {}
        shapes = self._family.shapes(changes)
        for seed, level in zip(range(4, 4 * _MOST_DRAWS, 4), itertools.cycle(levels or [1.0])):
            if not self.allowance.pay(shapes):
                return
            feeds = self._family.fill(shapes, "noise", seed)
            feeds |= Variations(self.program, feeds).at_level(level) if levels else {}
            label = f"{self._label(changes)}, draw {seed // 4} at level {level:g}"
            yield from self.case_of(Sample(label, feeds, "extreme"))

    def is_shorter(self, sample: Sample) -> bool:
        """Tell whether some input of a sample is smaller than the first sample's."""
        return any(
            np.size(each) < np.size(self.first.sample.feeds.get(name, 0))
            for name, each in sample.feeds.items()
        )

    def _named_sizes(self, search: SizeSearch, new: Sequence[boundaries.Boundary]) -> Iterator[Case]:
        """Reach both sides of each guard and of each new boundary, and both ends of each range."""
        wanted: list[tuple[dict[str, int], str]] = []
        for guard in self.program.guards():
            wanted += [
                (change, f"the other side of the guard {guard.text}") for change in search.across(guard)
            ]
        for each in new:
            what = f"the size {each.number:,} in the {each.row.describe()}"
            wanted += [(change, what) for change in search.around(each)]
            if each.size is None and each.number >= _SHORTEST_DATA_BOUND:
                self._miss(f"{what}, whose length depends on data", "give --inputs that are longer there")
        for name in self._family.sizes:
            low, high = self._asked.get(name) or self._declared.get(name, (0, None))
            wanted += [({name: high}, f"the top of the range, {name}={high}")] if high else []
            wanted += [({name: low}, f"the bottom of the range, {name}={low}")] if low > 1 else []

        for change, what in sorted(wanted, key=lambda each: max(each[0].values())):
            [(name, size)] = change.items()
            if self._label(change) in self._tried or not self._is_declared(change):
                continue
            if not self._is_allowed(change):
                self._miss(what, f"widen --dim {name} to {size}")
            elif self.allowance.pay_from_reserve(self._family.shapes(change)):
                yield from self._filled(change)
            else:
                self._miss(what, f"add --dim {name}={size}", self._label(change))
        for change in (change for each in new for change in search.well_past(each)):
            if self._is_wanted(change) and self.allowance.pay_from_reserve(self._family.shapes(change)):
                yield from self._filled(change)

    def _neighbours(self, steps: Sequence[int], batches: Sequence[int]) -> Iterator[Case]:
        family = self._family
        for step, name in itertools.product(steps, family.lengths):
            yield from self._sized({name: family.sizes[name] + step})
        for batch in batches if family.batch else ():
            yield from self._sized({str(family.batch): batch})

    def _ends(self, with_click: bool) -> Iterator[Case]:
        """Try each length long, empty, and at the smallest size that runs."""
        for name in self._family.lengths:
            yield from self._long(name, with_click)
            yield from self._sized({name: 0})
            yield from self._sized({name: 1})
            yield from self._shortest(name)

    def _long(self, name: str, with_click: bool) -> Iterator[Case]:
        share = max(self.allowance.seconds / 3, _LONG_FACTORS[-1] * self.allowance.usual.seconds)
        changes = ({name: self._family.sizes[name] * factor} for factor in _LONG_FACTORS)
        cases = (case for each in changes if self._is_affordable(each, share) for case in self._sized(each))
        if case := next(cases, None):
            yield case
            # A norm limits a click to the square root of the length, so only a long sample shows it whole.
            long = case.sample
            if with_click and (clicked := Variations(self.program, long.feeds).with_click()):
                yield from self.case_of(
                    Sample(f"{long.label}, with a click", long.feeds | clicked, "extreme")
                )

    def _shortest(self, name: str) -> list[Case]:
        """Bisect for the smallest size above 1 at which the reference runs."""

        def runs(size: int) -> bool:
            return self._tried.get(self._label({name: size}), False)

        failing, running = 1, 1 if runs(1) else self._family.sizes[name]
        smallest: list[Case] = []
        while running - failing > 1 and self.allowance.seconds > 0:
            middle = (failing + running) // 2
            smallest = list(self._sized({name: middle})) or smallest
            failing, running = (failing, middle) if runs(middle) else (middle, running)
        return smallest

    def _rolled_forward(self, is_wanted: bool) -> Iterator[Case]:
        sample = self.first.sample
        found = {**find_state(sample.feeds, self.first.outputs), **self._links}
        if not (links := {output: taker for output, taker in found.items() if taker not in self.pins}):
            return
        if not is_wanted:
            self._miss(
                f"how the loss builds up in the state {min(links.values())!r}",
                "give audio with --inputs and --window",
                STATE_OVER_TIME,
            )
            return
        steps = min(max(self.allowance.runs * _STATE_STEPS_PER_RUN, _STATE_STEPS[0]), _STATE_STEPS[1])
        signals = tuple(name for name in self.variations.signals if name not in links.values())
        label = f"{sample.label}, after {steps} steps with its state fed back"
        yield from self.case_of(
            Sample(label, sample.feeds, "extreme", feedback=Feedback(links, signals, steps))
        )

    def _called_in_turn(self, is_wanted: bool) -> Iterator[Case]:
        """Call a program that updates its own buffers several times. Two may be all that its cache has room for."""
        if not self.program.updates_buffers():
            return
        sample, signals = self.first.sample, tuple(self.variations.signals)
        tries = (_STATE_STEPS[0], 2) if is_wanted else ()
        for steps in tries:
            label = f"{sample.label}, after {steps} calls that update the model's buffers"
            played = Sample(label, sample.feeds, "extreme", feedback=Feedback({}, signals, steps))
            if case := next(self.case_of(played), None):
                yield case
                return
        self._miss(
            "what the original gives on a second call, which reads the buffers that the first updates",
            "make those inputs and outputs of the model",
            STATE_OVER_TIME,
        )

    def _varied(self, variations: Iterable[Variation], role: Role) -> Iterator[Case]:
        sample = self.first.sample
        for description, changed in variations:
            if changed.keys() - self.pins.keys() and self.allowance.pay(self.shapes):
                yield from self.case_of(
                    Sample(f"{sample.label}, {description}", sample.feeds | changed, role)
                )

    def _sized(self, change: Mapping[str, int], signal: Signal = "noise") -> Iterator[Case]:
        if self._is_wanted(change, signal) and self.allowance.pay(self._family.shapes(change)):
            yield from self._filled(change, signal)

    def _filled(self, change: Mapping[str, int], signal: Signal = "noise") -> Iterator[Case]:
        family, label = self._family, self._label(change, signal)
        shapes, cost = family.shapes(change), self.allowance.cost
        is_shorter = any(size < family.sizes[name] for name, size in change.items())
        # Where sizes are unknown, any of them may be the one that runs out. They do so far under the first sample.
        is_tiny = (
            is_shorter and cost.has_unknown_sizes and min(change.values()) <= max(family.sizes.values()) // 4
        )
        may_crash = is_tiny or cost.at(shapes).empty > self.allowance.usual.empty or 0 in change.values()
        self._tried[label] = False
        if CAN_ISOLATE or not may_crash:
            try:
                feeds = family.fill(shapes, signal, 0)
            except RunError:
                return
            yield from self.case_of(
                Sample(label, feeds, "edge" if signal == "noise" else "extreme", may_crash)
            )

    def case_of(self, sample: Sample) -> Iterator[Case]:
        """Yield the sample with the reference's outputs, unless the reference fails or overflows on it."""
        sample = replace(sample, feeds=pinned(sample.feeds, self.pins, self.program.signature().inputs))
        try:
            outputs = self._run(sample)
        except (RunError, InputError):
            return
        if all(
            is_ordinary(each) or not is_ordinary(self.first.outputs[name]) for name, each in outputs.items()
        ):
            self._tried[sample.label] = True
            yield Case(sample, outputs)

    def _is_wanted(self, change: Mapping[str, int], signal: Signal = "noise") -> bool:
        return self._label(change, signal) not in self._tried and self._is_allowed(change)

    def _is_affordable(self, change: Mapping[str, int], seconds: float) -> bool:
        return self._is_allowed(change) and self.allowance.covers(self._family.shapes(change), seconds)

    def _is_declared(self, change: Mapping[str, int]) -> bool:
        return _within(self._family.sizes_with(change), self._declared)

    def _is_allowed(self, change: Mapping[str, int]) -> bool:
        return self._is_declared(change) and _within(self._family.sizes_with(change), self._asked)

    def _label(self, change: Mapping[str, int], signal: Signal = "noise") -> str:
        return label_of(self._family.name if signal == "noise" else signal, self._family.sizes_with(change))

    def _miss(self, what: str, how: str, sample: str | None = None) -> None:
        if all(gap.what != what for gap in self.gaps):
            self.gaps.append(Gap(what, how, sample))


def _within(sizes: Mapping[str, int], ranges: Mapping[str, Any]) -> bool:
    bounded = ((size, *ranges.get(name, (0, None))) for name, size in sizes.items())
    return all(low <= size <= (np.inf if high is None else high) for size, low, high in bounded)
