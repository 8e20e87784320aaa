"""Supplies samples to the check and to passes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gsurg.host.steps import Steps, describe, nest, renames
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.dims import Dims, Range, spell_ranges
from gsurg.surgery.graph.ports import Arrays, Bounds, Port, sizes_in
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Session
from gsurg.surgery.samples.cost import Cost
from gsurg.surgery.samples.explorer import Explorer
from gsurg.surgery.samples.family import Family
from gsurg.surgery.samples.feeding import Taker
from gsurg.surgery.samples.front_end import HostFrontEnd
from gsurg.surgery.samples.given import read_samples
from gsurg.surgery.samples.invent import Inventor, is_informative
from gsurg.surgery.samples.pins import Pins, agrees, read_pins
from gsurg.surgery.samples.playback import on_host
from gsurg.surgery.samples.sample import Case, Sample, misfit
from gsurg.surgery.samples.saved import Saved
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.samples.state import check_links
from gsurg.surgery.samples.variations import Variations

_RATE_KEYS = ("sample_rate", "sampling_rate")
_SMALL_INPUT = 1 << 14  # elements: the ladder's first few sizes, which cost next to nothing
_RUNGS_A_STEP = 4
_TYPICAL_RUNG = 5  # 64 frames or tokens, or a second of audio


class Sampler:
    """Reads and checks the user's inputs at once. Made-up ones cost runs, and are made on demand."""

    def __init__(
        self,
        program: Program,
        settings: SampleSettings | None = None,
        later: Mapping[str, Any] | None = None,
        inherited: Steps | None = None,
    ) -> None:
        """Read the inputs that `settings` name.

        Args:
            later: The values that passes are going to give to inputs, which may not exist yet.
            inherited: The host steps from earlier runs, which an audio file goes through.
        """
        settings, ports = settings or SampleSettings(), program.signature().inputs
        self.notes: list[str] = []
        """What the user should know about how their inputs were read."""
        coming = {port.name: later[port.name] for port in ports if later and port.name in later}
        self._pins = read_pins(settings.set, ports, "--set ") | read_pins(coming, ports, "set-input:")
        self.sample_rate = settings.sample_rate or stated_rate(program)
        self._links = check_links(settings.state, program.signature())
        front_end = HostFrontEnd.of(inherited or Steps(), ports)
        model = Taker(
            ports, self._pins, stated_rate(program), program.input_uses, partial(_session, program), front_end
        )
        given = read_samples(settings, model, self.notes)
        self._given, self._windows, self.clips = given.samples, given.windows, given.clips
        Dims(ports).check_names(settings.dims)
        self._ranges = dict(settings.dims)
        self._invented: list[Sample] = []
        self._steps = Steps()
        self._saved: list[Sample] = []
        self.spanned: dict[str, Range] = {}
        """The ranges that the model will be lowered for."""
        self._declared: dict[str, Bounds] = {}

    @property
    def is_made_up(self) -> bool:
        return not self._given

    def adopt(self, saved: Saved) -> None:
        """Take the samples from the model's export, unless the user gave others."""
        if not self._given:
            self._saved = [case.sample for case in saved.cases if case.sample.decides]
            self._saved = [sample for sample in self._saved if agrees(sample.feeds, self._pins)]
            self._given = [sample for sample in self._saved if sample.role == "given"]

    def declare(self, ranges: Mapping[str, Bounds]) -> None:
        """Take the ranges that a model was exported for, where its format has no place for them."""
        self._declared = dict(ranges)

    def full_ranges(self, program: Program) -> dict[str, Range]:
        """Return the range of each dynamic dimension, from `--dim` or else from the model. Raise InputError."""
        ranges = {}
        for name, (low, high) in program.ranges().items():
            asked = self._ranges.get(name)
            if asked is not None and asked[0] < asked[1]:
                if (asked[0] < low and low > 2) or asked[1] > (high or asked[1]):
                    raise InputError(
                        f"--dim {name}={asked[0]}..{asked[1]}: the model was exported for {name}={low}..{high or ''}. "
                        "Stay within that, or export it again."
                    )
                ranges[name] = asked
            elif high is not None:
                ranges[name] = low, high
        if unbounded := [name for name in program.ranges() if name not in ranges]:
            dims = Dims(program.signature().inputs)
            usual = {name: dims.usual_range(name, program.ranges()[name][0]) for name in unbounded}
            flags = [f"--dim {text}" for text in spell_ranges(usual)]
            raise InputError(
                f"the dimension {' and '.join(unbounded)} has no largest size, and ExecuTorch would silently "
                f"cap it at the size that was traced. Give a range, such as {' '.join(flags)}."
            )
        return ranges

    def span(self, program: Program) -> None:
        """Keep the samples within the full ranges from now on, and have them reach both ends of each."""
        self.spanned, ports = self.full_ranges(program), program.signature().inputs
        for sample in [] if self._saved else self._given:
            if name := outside(sample.feeds, ports, self.spanned):
                low, high = self.spanned[name]
                raise InputError(
                    f"{sample.label} lies outside {name}={low}..{high}. Cut it, or widen the range."
                )
        self._saved = [sample for sample in self._saved if self.admits(sample.feeds, program)]
        self._given = [sample for sample in self._given if self.admits(sample.feeds, program)]

    def admits(self, feeds: Arrays, program: Program) -> bool:
        """Tell whether the program takes these feeds, within the ranges that it will be lowered for."""
        ports = program.signature().inputs
        return (
            not misfit(feeds, ports) and not outside(feeds, ports, self.spanned) and agrees(feeds, self._pins)
        )

    def cases(self, program: Program) -> list[Case]:
        """Return the samples for the model that the run starts from, each with its outputs."""
        run, cases = _session(program), []
        for sample in self._saved or self._given:
            try:
                cases.append(Case(sample, run(sample.feeds)))
            except RunError as error:
                raise InputError(
                    f"the model does not run on {sample.label}: {error}. Check its sizes and values."
                ) from error
        blank = [_is_blank(case.sample, program) for case in cases]
        needs_more = bool(self._given) and not any(
            _shows_something(case) for case, each in zip(cases, blank, strict=True) if not each
        )
        if needs_more:
            cases = [case.as_extreme() if each else case for case, each in zip(cases, blank, strict=True)]
            cause = "are silent or NaN" if all(blank) else "give no finite outputs"
            self.notes.append(
                f"WARNING: the given inputs {cause}, so they verify nothing. Made-up samples decide"
            )
        if not cases:
            cases = self._made_up(program, run)
        elif needs_more or self.spanned or (self._ranges and not self._given):
            labels = {case.sample.label for case in cases}
            try:
                more = [case for case in self._made_up(program, run) if case.sample.label not in labels]
            except InputError:
                if needs_more and all(blank):
                    raise
                more = []  # only real inputs run some models
            cases += more if needs_more or not self._given else [case.as_extreme() for case in more]
        self._invented = [] if self._given else [case.sample for case in cases]
        return cases

    def explorer(
        self,
        program: Program,
        run: Callable[[Sample], Arrays],
        known: Sequence[Case],
        ports: Sequence[Port] | None = None,
    ) -> Explorer:
        """Prepare to make further samples for `program`. `run` is the reference, and `ports` narrows the shapes."""
        declared, asked = self._limits(program)
        family = self._family(program, run, known[0], ports or program.signature().inputs)
        return Explorer(program, run, family, known, declared, asked, self._pins, self._links)

    def family(self, program: Program, known: Sequence[Arrays] = ()) -> Family:
        """Prepare to make inputs of any size for a pass to study. `known` ones save a search."""
        run = _session(program)
        if not (known := known or self._fitting(self._given or self._invented, program)):
            return self._inventor(program, run, self._ranges).family()
        first = Case(Sample("the first sample", known[0]), {})
        return self._family(program, lambda sample: run(sample.feeds), first, program.signature().inputs)

    def _limits(self, program: Program) -> tuple[dict[str, Bounds], Mapping[str, Range]]:
        """Return the model's own ranges, and those that the user asked for."""
        return (
            self._declared | program.ranges() | self.spanned,
            {} if self.spanned or self._declared else self._ranges,
        )

    def _family(
        self, program: Program, run: Callable[[Sample], Arrays], first: Case, ports: Sequence[Port]
    ) -> Family:
        (declared, asked), uses = self._limits(program), program.input_uses()

        def inventor(ranges: Mapping[str, Range]) -> Inventor:
            # A known sample runs, so the search has no need to grow beyond it.
            most = max([_SMALL_INPUT, *map(np.size, first.sample.feeds.values())])
            limits, cost = {} if ranges else {**declared, **asked}, Cost(program)
            return Inventor(
                ports,
                uses,
                lambda feeds: run(Sample("", dict(feeds))),
                ranges,
                limits=limits,
                cost=cost,
                most_elements=most,
                pins=self._pins,
            )

        like_first = Family.like(first, ports)
        for ranges in ({}, {name: (size, size) for name, size in like_first.sizes.items()}):
            with suppress(InputError):
                return inventor(ranges).family()
        return like_first

    def typical(self, program: Program) -> Sample:
        """Return one sample to time a model on: the user's first, or a made-up one of a size in real use."""
        if self._given:
            return self._given[0]
        with suppress(InputError):
            return self._inventor(program, _session(program), self._ranges).family(_TYPICAL_RUNG).first.sample
        return self.cases(program)[0].sample

    def _made_up(self, program: Program, run: Session) -> list[Case]:
        """Invent samples. Tracing treats small and even sizes specially, so a traced model gets one of each too."""
        cases = self.invent(program, run)
        if not program.ranges() or self.spanned or self._ranges:
            return cases
        first = sizes_in(cases[0].sample.feeds, program.signature().inputs)
        smallest = {name: low for name, (low, _) in program.ranges().items()}
        even = {name: size + size % 2 for name, size in first.items() if name in smallest}
        for sizes in (smallest, even):
            with suppress(InputError):
                extra = (
                    self._inventor(program, run, {name: (n, n) for name, n in sizes.items()}).family().first
                )
                if all(case.sample.label != extra.sample.label for case in cases):
                    cases.append(extra)
        return cases

    def invent(self, program: Program, run: Session, ports: Sequence[Port] | None = None) -> list[Case]:
        """Make up typical samples. `ports` narrows their shapes."""
        try:
            return self._inventor(program, run, self.spanned or self._ranges, ports).cases()
        except InputError:
            low_ends = {
                name: (low, min(high or 4 * low, 4 * low)) for name, (low, high) in program.ranges().items()
            }
            if self.spanned or not low_ends:
                raise
            return self._inventor(program, run, low_ends | self._ranges, ports).cases()

    def advance(self, steps: Steps) -> None:
        """Take in the host steps that a pass added."""
        self._steps = nest(self._steps, steps)
        inputs, outputs = (renames(side) for side in describe(steps).values())
        outputs = {old: new for new, old in outputs.items()}
        self._pins = {inputs.get(name, name): value for name, value in self._pins.items()}
        self._links = {outputs.get(o, o): inputs.get(i, i) for o, i in self._links.items()}

    def pin(self, pins: Pins) -> None:
        """Give these inputs of the current stage their values in all samples that are made from now on."""
        self._pins = {**self._pins, **pins}

    def given_feeds(self, program: Program) -> list[Arrays]:
        """Return the user's own inputs as the current stage takes them."""
        others = [sample for sample in self._given if not any(sample is each for each in self._windows)]
        return self._fitting([*others, *self._windows], program)

    def _fitting(self, samples: Sequence[Sample], program: Program) -> list[Arrays]:
        feeds = []
        for sample in samples:
            with suppress(RunError):
                feeds.append(on_host(self._steps.before, sample.feeds))
        return [each for each in feeds if misfit(each, program.signature().inputs) is None]

    def _inventor(
        self, program: Program, run: Session, ranges: Mapping[str, Range], ports: Sequence[Port] | None = None
    ) -> Inventor:
        ports = ports or program.signature().inputs
        return Inventor(ports, program.input_uses(), run, ranges, cost=Cost(program), pins=self._pins)

    def feeds_for(self, program: Program, *, longer: int = 0) -> list[Arrays]:
        """Return inputs on which a pass can study the current stage, at several sizes where the model allows it.

        Each step of `longer` makes the made-up ones several times as long.
        """
        known = self._fitting(self._given or self._invented, program)
        if len(known) >= 3 and not (self._given or self._ranges or self.spanned or longer):
            return known
        # The user's inputs and sizes may all have one length, which would hide what depends on it.
        run = _session(program)
        try:
            cases = self._inventor(program, run, {}).cases(longer * _RUNGS_A_STEP)
        except InputError:
            if known or longer:
                return known
            cases = self.invent(program, run)
        return known[:3] + [case.sample.feeds for case in cases]


def stated_rate(program: Program) -> int | None:
    rates = (program.metadata().get(key, "") for key in _RATE_KEYS)
    return next((int(rate) for rate in rates if rate.isdecimal() and 0 < int(rate[:10]) < 1e7), None)


def outside(feeds: Arrays, ports: Sequence[Port], ranges: Mapping[str, Bounds]) -> str | None:
    """Name a dimension whose size in these feeds lies outside its range."""
    sizes = sizes_in(feeds, ports)
    known = ((name, sizes[name], low, high) for name, (low, high) in ranges.items() if name in sizes)
    return next((name for name, size, low, high in known if not low <= size <= (high or size)), None)


def _is_blank(sample: Sample, program: Program) -> bool:
    variations = Variations(program, sample.feeds)
    signals = [sample.feeds[name] for name in variations.signals]
    is_silent = bool(signals) and not variations.has_tokens and not any(each.any() for each in signals)
    return is_silent or any(np.isnan(each).any() for each in signals)


def _shows_something(case: Case) -> bool:
    return any(is_informative(case.sample.feeds, {name: each}) for name, each in case.outputs.items())


def _session(program: Program) -> Session:
    try:
        return program.session()
    except RunError as error:
        raise InputError(
            f"the model cannot be run, so nothing can be checked: {error}. "
            "Fix the model. Without running it, `info` and `inspect` show it and `apply --no-verify` changes it."
        ) from error
