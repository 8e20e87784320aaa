"""Supplies samples to the verifier and to passes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gsurg.host.steps import Steps, nest
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.formats.program import Arrays, Port, Program, Session
from gsurg.surgery.samples import audio
from gsurg.surgery.samples.dims import Dims, parse_ranges
from gsurg.surgery.samples.given import read_samples
from gsurg.surgery.samples.invent import Case, Inventor
from gsurg.surgery.samples.sample import Sample, misfit

__all__ = ["Case", "Sampler"]

_RATE_KEYS = ("sample_rate", "sampling_rate")
_RUNGS_A_STEP = 4


class Sampler:
    """Reads and checks the user's inputs at once. Made-up ones cost runs, and are made on demand."""

    def __init__(
        self,
        program: Program,
        inputs: Any = None,
        dims: Mapping[str, Any] | Iterable[str] = (),
        sample_rate: int | None = None,
        channel: int | None = None,
    ) -> None:
        ports = program.signature().inputs
        rates = [program.metadata().get(key, "") for key in _RATE_KEYS]
        sample_rate = sample_rate or next((int(rate) for rate in rates if rate.isdecimal()), None)
        self._given = (
            [] if inputs is None else read_samples(inputs, ports, audio.Reading(sample_rate, channel))
        )
        self._ranges = parse_ranges(dims, Dims(ports))
        self._invented: list[Sample] = []
        self._steps = Steps()

    @property
    def is_made_up(self) -> bool:
        return not self._given

    def cases(self, program: Program) -> list[Case]:
        """Samples for the model that the run starts from, each with its outputs."""
        run = _session(program)
        if not self._given:
            cases = self.invent(program, run)
            self._invented = [case.sample for case in cases]
            return cases
        cases = []
        for sample in self._given:
            try:
                cases.append(Case(sample, run(sample.feeds)))
            except RunError as error:
                raise InputError(
                    f"the model does not run on {sample.label}: {error}. Check its sizes and values."
                ) from error
        return cases

    def invent(self, program: Program, run: Session, ports: Sequence[Port] | None = None) -> list[Case]:
        """Made-up samples. `ports` narrows their shapes."""
        return Inventor(ports or program.signature().inputs, program.input_uses(), run, self._ranges).cases()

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
        if len(known) >= 3 and not (self._given or self._ranges or longer):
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


def _session(program: Program) -> Session:
    try:
        return program.session()
    except RunError as error:
        raise InputError(
            f"the model cannot be run, so nothing can be checked: {error}. "
            "Fix the model, or pass --no-verify for passes that need not run it."
        ) from error
