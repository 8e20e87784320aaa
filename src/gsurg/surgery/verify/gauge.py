"""Measures what a lossy version of a model loses, for the passes that trade accuracy for size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe, Session
from gsurg.surgery.verify.metrics import EXACT_SNR, compare_runs, may_be_audio, spectrogram_snr


class Point(NamedTuple):
    """One thing that is measured."""

    sample: int
    value: str
    view: Literal["values", "spectrogram"]


Reading = dict[Point, float]
"""Signal to noise, in dB."""
Runs = dict[int, Arrays]
"""What a model gave, by the sample's number."""


@dataclass(frozen=True)
class Decisions:
    """Where a model turns numbers into whole ones, as it does for durations and indices."""

    results: Sequence[str] = ()
    grounds: Sequence[str] = ()
    """What the decisions behind outputs of whole numbers are taken on."""


class Gauge:
    """Runs versions of a program on fixed samples, and compares them with it.

    Any loss at all may tip a rounded duration or an arg max, after which the outputs cannot be compared.
    On a sample where that is excused, every version is given the program's own decisions.
    """

    def __init__(self, program: Program, feeds: Sequence[Arrays], decisions: Decisions) -> None:
        self._program, self.feeds, self._decisions = program, list(feeds), decisions
        self._outputs = [port.name for port in program.signature().outputs]
        run = program.session()
        self.truth: Runs = {sample: run(each) for sample, each in enumerate(feeds)}
        self.held: dict[int, Arrays] = {}
        """The decisions that are given, by sample."""

    def excuse_decisions(self, version: Program) -> Runs:
        """Holds the decisions on each sample where this version tips one. Returns what it then gives."""
        runs = self.run(version)
        tipped = [sample for sample, outputs in runs.items() if _tipped(self.truth[sample], outputs)]
        if not (tipped and self._decisions.results):
            return runs
        trace = self._program.session(Probe(fetch=[*self._decisions.results, *self._decisions.grounds]))
        for sample in tipped:
            found = trace(self.feeds[sample])
            self.held[sample] = {name: found[name] for name in self._decisions.results}
            measured = self.truth[sample] | {name: found[name] for name in self._decisions.grounds}
            self.truth[sample] = {name: value for name, value in measured.items() if not _is_whole(value)}
        return runs | self.run(version, tipped)

    def run(self, version: Program, samples: Sequence[int] | None = None) -> Runs:
        """Raises RunError."""
        sessions: dict[bool, Session] = {}
        runs: Runs = {}
        for sample in self.truth if samples is None else samples:
            held = self.held.get(sample, {})
            if bool(held) not in sessions:
                fetch = list(dict.fromkeys([*self._outputs, *self._decisions.grounds]))
                sessions[bool(held)] = version.session(Probe(fetch, held) if held else None)
            runs[sample] = sessions[bool(held)](self.feeds[sample] | held)
        return runs

    def read(self, runs: Runs, against: Runs | None = None) -> Reading:
        """Compares with the program's own outputs, or with another version's."""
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
    results = [{name: runs[n].get(name) if n in runs else value} for n, value in references.items()]
    table = compare_runs([""] * len(references), [{name: value} for value in references.values()], results)
    for (sample, reference), (found,) in zip(references.items(), table, strict=True):
        if sample in runs:
            yield Point(sample, name, "values"), found.snr
            if is_audio and spectrogram_snr(reference, reference) is not None:
                spectral = None if found.problem else spectrogram_snr(reference, runs[sample][name])
                yield Point(sample, name, "spectrogram"), max(found.snr, spectral or -EXACT_SNR)


def lowest(reading: Reading, view: str = "values") -> float | None:
    return min((snr for point, snr in reading.items() if point.view == view), default=None)


def _is_whole(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biu"


def _tipped(truth: Arrays, outputs: Arrays) -> bool:
    return any(
        value.shape != outputs[name].shape or (_is_whole(value) and not np.array_equal(value, outputs[name]))
        for name, value in truth.items()
        if isinstance(value, np.ndarray)
    )
