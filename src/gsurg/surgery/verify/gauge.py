"""Measures what each version of a model loses, for the passes that search for one within a budget."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gsurg.host.steps import Steps
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.playback import on_host
from gsurg.surgery.samples.sample import Case, Sample
from gsurg.surgery.verify.clips import real_numbers
from gsurg.surgery.verify.decisions import HeldDecisions, is_tipped
from gsurg.surgery.verify.hearing import Heard, Hearing, share_moved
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


class Switched(NamedTuple):
    """A version that differs from others only in the values of some constants, and so shares their sessions."""

    program: Program
    settings: Arrays
    loaded: dict[bool, Subject]
    """The gauge fills this in. Give all the versions the same one."""


class Gauge:
    """Runs versions of a program on fixed samples, and measures them as the check will measure the chosen one."""

    def __init__(
        self,
        program: Program,
        feeds: Sequence[Arrays],
        clips: Sequence[Sample] = (),
        steps: Steps | None = None,
        *,
        holds_durations: bool = False,
    ) -> None:
        """With `holds_durations`, every version runs with the program's durations, and shows its own."""
        self.feeds, reference = list(feeds), Subject(program)
        self._samples = [*(Sample("", each) for each in feeds), *clips]
        self._decisions, self._steps = HeldDecisions(reference, reference), steps or Steps()
        self.durations = program.decisions.durations if holds_durations and not clips else {}
        self._outputs = {port.name for port in program.signature().outputs}
        self._inner = [name for pair in self.durations.items() for name in pair]
        self.truth: Runs = dict(
            enumerate(map(reference.watching(self._inner, outputs=True).run, self._samples))
        )
        self.truth |= {n: real_numbers(self.truth[n]) for n in range(len(feeds), len(self._samples))}
        for number, sample in enumerate(self._samples):
            held = {name: self.truth[number][name] for name in self.durations}
            self._samples[number] = replace(sample, injected=held) if held else sample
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
            and is_tipped(
                compare(name, "", self.truth[number][name], outputs[name]) for name in self._names([number])
            )
        ]
        if not (tipped and self._decisions):
            return runs
        for number in tipped:
            held = self._decisions.case(Case(self._samples[number], self.truth[number]))
            inner = {name: self.truth[number][name] for name in self._inner}
            self._samples[number], self.truth[number] = held.sample, held.outputs | inner
        self.held.update(tipped)
        return runs | self.run(version, tipped)

    def run(self, version: Program | Switched, samples: Sequence[int] | None = None) -> Runs:
        """Raise RunError if the version does not run."""
        program, settings, loaded = version if isinstance(version, Switched) else (version, {}, {})
        runs = {}
        for number in self.truth if samples is None else samples:
            if (is_held := number in self.held) not in loaded:
                grounds = self._decisions.grounds if is_held else []
                loaded[is_held] = Subject(program).watching([*grounds, *self._inner], outputs=True)
            sample = self._samples[number]
            runs[number] = loaded[is_held].run(replace(sample, injected=sample.injected | settings))
        return runs

    def read(self, runs: Runs, against: Runs | None = None) -> Reading:
        """Compare with the program's own outputs, or with another version's."""
        reading: Reading = {}
        for name in self._names(runs):
            references = {n: run[name] for n, run in (against or self.truth).items() if name in self.truth[n]}
            is_audio = may_be_audio([run[name] for run in self.truth.values() if name in run])
            reading.update(_read_value(name, references, runs, is_audio))
        return reading

    def hear(self, runs: Runs, against: Runs | None = None) -> Heard:
        """Take the listener's figures, after the host steps."""
        against = against or self.truth
        pairs = [(self._finished(n, against[n]), self._finished(n, runs[n])) for n in self.heard_on(runs)]
        moved = share_moved((against[n][name], runs[n][name]) for n in runs for name in self.durations)
        return self.hearing.compare(pairs, moved)

    def duration_drift(self, runs: Runs, against: Runs) -> float:
        """Average how far durations move before rounding: the chance that one tips, and steadier than a count."""
        drifts = [
            np.abs(runs[n][name] - against[n][name]).mean() for n in runs for name in self.durations.values()
        ]
        return float(np.mean(drifts)) if drifts else 0.0

    @cached_property
    def hearing(self) -> Hearing:
        return Hearing([self._finished(number, self.truth[number]) for number in self.heard_on(self.truth)])

    def is_audio(self, name: str) -> bool:
        """Tell whether this output is audio, as it is or through the host steps."""
        found = self.hearing
        is_consumed = name in self._outputs and name not in found.outputs and bool(found.waves)
        return is_consumed or name in found.waves

    def heard_on(self, runs: Runs) -> list[int]:
        """Pick the samples to listen to: whole recordings, in place of their windows."""
        return [number for number in runs if number >= len(self.feeds)] or list(runs)

    def _finished(self, number: int, run: Arrays) -> Arrays:
        """Apply the host steps, which a clip has applied already."""
        outputs = {name: run[name] for name in self._names([number]) if name not in self._decisions.grounds}
        return outputs if number >= len(self.feeds) else on_host(self._steps.after, outputs)

    def _names(self, samples: Iterable[int]) -> list[str]:
        """List the values that are measured on these samples."""
        names = dict.fromkeys(name for sample in samples for name in self.truth[sample])
        return [name for name in names if name in self._outputs or name not in self._inner]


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
