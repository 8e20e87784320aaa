"""Supplies samples to the verifier and to passes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gsurg.host.steps import Steps, nest
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.dims import Dims, Range, spell_ranges
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Session
from gsurg.surgery.samples.given import read_samples
from gsurg.surgery.samples.invent import Case, Inventor
from gsurg.surgery.samples.sample import Sample, misfit
from gsurg.surgery.samples.saved import Saved
from gsurg.surgery.samples.settings import SampleSettings

__all__ = ["Case", "Sampler"]

_RATE_KEYS = ("sample_rate", "sampling_rate")
_RUNGS_A_STEP = 4
_TYPICAL_RUNG = 5  # 64 frames or tokens, or a second of audio


class Sampler:
    """Reads and checks the user's inputs at once. Made-up ones cost runs, and are made on demand."""

    def __init__(self, program: Program, settings: SampleSettings | None = None) -> None:
        settings, ports = settings or SampleSettings(), program.signature().inputs
        self.notes: list[str] = []
        """What the user should know about how their inputs were read."""
        self._given = read_samples(settings, ports, stated_rate(program), self.notes)
        Dims(ports).check_names(settings.dims)
        self._ranges = dict(settings.dims)
        self._invented: list[Sample] = []
        self._steps = Steps()
        self._saved: list[Sample] = []
        self._spanned: dict[str, Range] = {}

    @property
    def is_made_up(self) -> bool:
        return not self._given

    def adopt(self, saved: Saved) -> None:
        """Takes the samples from the model's export, unless the user gave others."""
        if not self._given:
            self._saved = [case.sample for case in saved.cases]
            self._given = [] if saved.made_up else self._saved

    def full_ranges(self, program: Program) -> dict[str, Range]:
        """The range of each dynamic dimension, from `--dim` or else from the model. Raises InputError."""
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
            usual = {
                name: Dims(program.signature().inputs).usual_range(name, program.ranges()[name][0])
                for name in unbounded
            }
            flags = [f"--dim {text}" for text in spell_ranges(usual)]
            raise InputError(
                f"the dimension {' and '.join(unbounded)} has no largest size, and ExecuTorch would silently "
                f"cap it at the size that was traced. Give a range, such as {' '.join(flags)}."
            )
        return ranges

    def span(self, program: Program) -> None:
        """The samples will then stay within the full ranges, and reach both ends of each."""
        self._spanned = self.full_ranges(program)
        for sample in [] if self._saved else self._given:
            if name := self._outside(sample, program):
                low, high = self._spanned[name]
                raise InputError(
                    f"{sample.label} lies outside {name}={low}..{high}. Cut it, or widen the range."
                )
        self._saved = [sample for sample in self._saved if not self._outside(sample, program)]
        self._given = [sample for sample in self._given if not self._outside(sample, program)]

    def _outside(self, sample: Sample, program: Program) -> str | None:
        sizes = sizes_in(sample.feeds, program.signature().inputs)
        return next(
            (n for n, (low, high) in self._spanned.items() if not low <= sizes.get(n, low) <= high), None
        )

    def cases(self, program: Program) -> list[Case]:
        """Samples for the model that the run starts from, each with its outputs."""
        run = _session(program)
        cases = []
        for sample in self._given or self._saved:
            try:
                cases.append(Case(sample, run(sample.feeds)))
            except RunError as error:
                raise InputError(
                    f"the model does not run on {sample.label}: {error}. Check its sizes and values."
                ) from error
        if not cases:
            cases = self._made_up(program, run)
        elif self._spanned or (self._ranges and not self._given):
            labels = {case.sample.label for case in cases}
            with suppress(InputError):  # only real inputs run some models
                cases += [case for case in self._made_up(program, run) if case.sample.label not in labels]
        self._invented = [] if self._given else [case.sample for case in cases]
        return cases

    def typical(self, program: Program) -> Sample:
        """One sample to time a model on: the user's first, or a made-up one of a size that is in real use."""
        if self._given:
            return self._given[0]
        ports, run = program.signature().inputs, _session(program)
        with suppress(InputError):
            return Inventor(ports, program.input_uses(), run, self._ranges).case(_TYPICAL_RUNG).sample
        return self.cases(program)[0].sample

    def _made_up(self, program: Program, run: Session) -> list[Case]:
        """Tracing treats small and even sizes specially, so a traced model also gets a sample of each."""
        cases = self.invent(program, run)
        if not program.ranges() or self._spanned or self._ranges:
            return cases
        ports = program.signature().inputs
        first = sizes_in(cases[0].sample.feeds, ports)
        smallest = {name: low for name, (low, _) in program.ranges().items()}
        even = {name: size + size % 2 for name, size in first.items() if name in smallest}
        for sizes in (smallest, even):
            with suppress(InputError):
                ranges = {name: (size, size) for name, size in sizes.items()}
                extra = Inventor(ports, program.input_uses(), run, ranges).cases()[0]
                cases += [extra] * all(case.sample.label != extra.sample.label for case in cases)
        return cases

    def invent(self, program: Program, run: Session, ports: Sequence[Port] | None = None) -> list[Case]:
        """Made-up samples. `ports` narrows their shapes."""
        ports, uses = ports or program.signature().inputs, program.input_uses()
        try:
            return Inventor(ports, uses, run, self._spanned or self._ranges).cases()
        except InputError:
            declared = {
                name: (low, min(high or 4 * low, 4 * low)) for name, (low, high) in program.ranges().items()
            }
            if self._spanned or not declared:
                raise
            return Inventor(ports, uses, run, declared | self._ranges).cases()

    def advance(self, steps: Steps) -> None:
        """Takes in the host steps that a pass added."""
        self._steps = nest(self._steps, steps)

    def given_feeds(self, program: Program) -> list[Arrays]:
        """The user's own inputs as the current stage takes them, and none that are made up."""
        return self._fitting(self._given, program)

    def _fitting(self, samples: Sequence[Sample], program: Program) -> list[Arrays]:
        feeds = (self._steps.before(sample.feeds) for sample in samples)
        return [each for each in feeds if misfit(each, program.signature().inputs) is None]

    def feeds_for(self, program: Program, *, longer: int = 0) -> list[Arrays]:
        """Inputs on which a pass can study the current stage, at several sizes where the model allows it.

        Each step of `longer` makes the made-up ones several times as long.
        """
        ports = program.signature().inputs
        known = self._fitting(self._given or self._invented, program)
        if len(known) >= 3 and not (self._given or self._ranges or self._spanned or longer):
            return known
        # The user's inputs and sizes may all have one length, which would hide what depends on it.
        run, uses = _session(program), program.input_uses()
        try:
            cases = Inventor(ports, uses, run, {}).cases(longer * _RUNGS_A_STEP)
        except InputError:
            if known or longer:
                return known
            cases = self.invent(program, run)
        return known[:3] + [case.sample.feeds for case in cases]


def stated_rate(program: Program) -> int | None:
    rates = (program.metadata().get(key, "") for key in _RATE_KEYS)
    return next((int(rate) for rate in rates if rate.isdecimal() and 0 < int(rate[:10]) < 1e7), None)


def sizes_in(feeds: Mapping[str, Any], ports: Sequence[Port]) -> dict[str, int]:
    """The size that each dynamic dimension has in these feeds."""
    pairs = (pair for port in ports for pair in zip(port.shape or (), feeds[port.name].shape, strict=False))
    return {dim: size for dim, size in pairs if isinstance(dim, str)}


def _session(program: Program) -> Session:
    try:
        return program.session()
    except RunError as error:
        raise InputError(
            f"the model cannot be run, so nothing can be checked: {error}. "
            "Fix the model. Without running it, `info` and `inspect` show it and `apply --no-verify` changes it."
        ) from error
