"""Measures what each version of a model loses, for the passes that search for one within a budget."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.sample import Case, Sample
from gsurg.surgery.verify.clips import real_numbers
from gsurg.surgery.verify.decisions import HeldDecisions, is_tipped
from gsurg.surgery.verify.metrics import EXACT_SNR, compare, may_be_audio, spectrogram_snr, usual_powers
from gsurg.surgery.verify.subject import Subject


class Point(NamedTuple):
    """One thing that is measured."""

    sample: int
    value: str
    view: Literal["values", "spectrogram"]


Reading = dict[Point, float]
"""Signal to noise, in dB."""
Runs = dict[int, Arrays]
"""What a model gave, by the sample's number."""


class Gauge:
    """Runs versions of a program on fixed samples, and measures them as the check will measure the chosen one."""

    def __init__(self, program: Program, feeds: Sequence[Arrays], clips: Sequence[Sample] = ()) -> None:
        self.feeds, reference = list(feeds), Subject(program)
        self._samples = [*(Sample("", each) for each in feeds), *clips]
        self._decisions = HeldDecisions(reference, reference)
        self.truth: Runs = dict(enumerate(map(reference.run, self._samples)))
        self.truth |= {n: real_numbers(self.truth[n]) for n in range(len(feeds), len(self._samples))}
        self.held: set[int] = set()
        """The samples on which every version is given the program's own decisions."""

    def excuse_decisions(self, version: Program) -> Runs:
        """Hold the decisions on each sample where this version tips one. Return what it then gives."""
        runs = self.run(version)
        tipped = [
            number
            for number, outputs in runs.items()
            if number not in self.held
            and number < len(self.feeds)
            and is_tipped(compare(name, "", each, outputs[name]) for name, each in self.truth[number].items())
        ]
        if not (tipped and self._decisions):
            return runs
        for number in tipped:
            held = self._decisions.case(Case(self._samples[number], self.truth[number]))
            self._samples[number], self.truth[number] = held.sample, held.outputs
        self.held.update(tipped)
        return runs | self.run(version, tipped)

    def run(self, version: Program, samples: Sequence[int] | None = None) -> Runs:
        """Raise RunError if the version does not run."""
        free = Subject(version)
        held = free.watching(self._decisions.grounds, outputs=True)
        numbers = self.truth if samples is None else samples
        return {n: (held if n in self.held else free).run(self._samples[n]) for n in numbers}

    def read(self, runs: Runs, against: Runs | None = None) -> Reading:
        """Compare with the program's own outputs, or with another version's."""
        reading: Reading = {}
        for name in dict.fromkeys(name for sample in runs for name in self.truth[sample]):
            references = {n: run[name] for n, run in (against or self.truth).items() if name in self.truth[n]}
            is_audio = may_be_audio([run[name] for run in self.truth.values() if name in run])
            reading.update(_read_value(name, references, runs, is_audio))
        return reading


def _read_value(
    name: str, references: Mapping[int, Any], runs: Runs, is_audio: bool
) -> Iterator[tuple[Point, float]]:
    # The samples that were not run still say how loud this value usually is, and so what is silence.
    usual = usual_powers([{name: value} for value in references.values()]).get(name, 0.0)
    for sample, reference in references.items():
        if sample in runs:
            found = compare(name, "", reference, runs[sample].get(name), usual)
            yield Point(sample, name, "values"), found.snr
            if is_audio and spectrogram_snr(reference, reference) is not None:
                spectral = None if found.problem else spectrogram_snr(reference, runs[sample][name])
                yield Point(sample, name, "spectrogram"), max(found.snr, spectral or -EXACT_SNR)


def lowest(reading: Reading, view: str = "values") -> float | None:
    return min((snr for point, snr in reading.items() if point.view == view), default=None)
