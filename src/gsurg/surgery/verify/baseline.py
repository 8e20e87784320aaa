"""The samples that follow a run from stage to stage, with what the original and the current stage give on them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gsurg.host.steps import Steps, describe
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.invent import is_informative
from gsurg.surgery.samples.pins import agrees, pinned
from gsurg.surgery.samples.sample import Case, Sample, misfit
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.verify.hearing import Heard
from gsurg.surgery.verify.metrics import Comparison
from gsurg.surgery.verify.original import Original
from gsurg.surgery.verify.subject import Subject
from gsurg.surgery.verify.verdict import BrokenPromise

_TARGET_EDGES = 2
"""WebGPU in software is slow, and compiles its shaders again for many a new size."""


class Baseline:
    """What the next stage is compared with. A pass that makes the samples invalid has them replaced here."""

    def __init__(self, original: Original) -> None:
        self.start_from(original)

    def start_from(self, original: Original, current: list[Case] | None = None) -> None:
        self.original = original
        self.current = list(original.cases) if current is None else current
        """The original's cases as the current stage takes them, with that stage's own outputs."""
        self.edges: list[Case] = []
        """The same for the samples of ordinary values that were made for the last change."""
        self.rounded_to: dict[tuple[str, str], float] = {}
        """The SNR to which amplified rounding took an output in the last change, by sample label and name."""
        self.unchanged = original.program, [case.sample for case in original.cases]
        """The first program at the current level, with the samples as it takes them."""
        self.limits = Heard()
        """The limits on the listener's figures of the file, against the original."""

    def distance(self) -> list[Comparison]:
        """Compare the current stage with the model that the run began with."""
        return self.original.figures(self.original.compare([case.outputs for case in self.current]))

    def lost(self) -> list[Comparison]:
        """List what the current stage has lost beyond rounding, which carries over to a new original."""
        return [each for each in self.distance() if not each.holds()]

    def adopt(self, eager: Sequence[Case], sampler: Sampler) -> list[Comparison]:
        """Make eager torch's outputs the truth. Return how far the graph is from them on shared samples."""
        original, by_sample = self.original, {id(case.sample): case for case in eager}
        shared = {id(case.sample) for case in original.cases}
        original.cases = [by_sample.get(id(case.sample), case) for case in original.cases]
        original.exported = [
            Case(replace(case.sample, role="edge"), case.outputs)
            for case in eager
            if id(case.sample) not in shared and sampler.admits(case.sample.feeds, original.program)
        ]
        return self.distance() if shared & by_sample.keys() else []

    def leave_out(self, labels: Collection[str]) -> None:
        """Stop these samples from deciding a loss and from giving figures."""
        for cases in (self.original.cases, self.current):
            cases[:] = [each.as_extreme() if each.sample.label in labels else each for each in cases]

    def samples_for_target(self) -> list[Sample]:
        """List the samples to run on a target's own runtime: those that decide, and a few at other small sizes."""
        deciding = [case.sample for case in self.current if case.sample.decides]
        most = max(sum(map(np.size, each.feeds.values())) for each in deciding or [self.current[0].sample])
        edges = (case.sample for case in self.edges if not case.sample.may_crash)
        small = [each for each in edges if sum(map(np.size, each.feeds.values())) <= most]
        return deciding + small[:_TARGET_EDGES]

    def start_with_chirps(self, program: Program) -> bool:
        """Make this stage the original, with chirps for its noise. Return False if it cannot do without noise."""
        twin = program.with_chirps()
        try:
            cases = cases_of(Subject(twin), [case.sample for case in self.current])
        except BrokenPromise:
            return False
        if not is_informative(cases[0].sample.feeds, cases[0].outputs):
            return False
        self.start_from(Original(twin, cases, carried=self.distance()))
        return True

    def pin(self, program: Program, pins: Arrays, sampler: Sampler) -> None:
        """Give inputs the values that a pass is fixing. The samples have them, unless an input is new."""
        sampler.pin(pins)
        if all(agrees(case.sample.feeds, pins) for case in self.current):
            return
        ports = program.signature().inputs
        samples = [
            replace(case.sample, feeds=pinned(case.sample.feeds, pins, ports)) for case in self.current
        ]
        try:
            cases = cases_of(Subject(program), samples)
        except BrokenPromise:  # another value may need other sizes
            cases = sampler.invent(program, program.session())
        self.start_from(Original(program, cases, carried=self.lost()))

    def narrow(self, before: Program, after: Program, steps: Sequence[Any], sampler: Sampler) -> list[str]:
        """Replace the samples that a pass has made invalid by fixing a dimension. Return notes for the user."""
        ports, original = after.signature().inputs, self.original
        fits = [misfit(Steps(steps).before(case.sample.feeds), ports) is None for case in self.current]
        if all(fits):
            return []
        original.exported, self.limits = [], Heard()  # those limits were measured on other samples
        if any(fit and case.sample.role == "given" for fit, case in zip(fits, self.current, strict=True)):
            original.cases, self.current = (
                [case for case, fit in zip(cases, fits, strict=True) if fit]
                for cases in (original.cases, self.current)
            )
        else:
            self._invent_for(before, ports, sampler)
        self.unchanged = before, [case.sample for case in self.current]
        if sampler.is_made_up or any(case.sample.role == "given" for case in self.current):
            return []
        return ["none of the given inputs fits the new shapes, so made-up ones take their place"]

    def _invent_for(self, before: Program, ports: Sequence[Port], sampler: Sampler) -> None:
        try:
            cases = sampler.invent(before, before.session(), ports)
        except InputError as error:
            raise BrokenPromise(f"the model does not run at the new shapes: {error}") from error
        original, samples = self.original, [case.sample for case in cases]
        takes_them = not any(misfit(sample.feeds, original.program.signature().inputs) for sample in samples)
        if before is not original.program and takes_them and not describe(original.steps)["before"]:
            original.cases, self.current = cases_of(Subject(original.program), samples), cases
        else:
            self.start_from(Original(before, cases, carried=self.lost()))


def cases_of(subject: Subject, samples: Sequence[Sample]) -> list[Case]:
    """Run the graph before a pass on samples that it must take."""
    cases = []
    for sample in samples:
        try:
            cases.append(Case(sample, subject.run(sample)))
        except RunError as error:
            message = f"the graph before it gives nothing to compare with on {sample.label}: {error}."
            raise BrokenPromise(message, None, sample) from error
    return cases
