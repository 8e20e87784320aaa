"""Follows a run from stage to stage, and holds each to its promise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from gsurg.host.steps import Steps, nest
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.lineage import Change
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.samples.sample import Sample, misfit
from gsurg.surgery.samples.sampler import Case, Sampler
from gsurg.surgery.verify import conversion
from gsurg.surgery.verify.explain import differs, explain
from gsurg.surgery.verify.floor import MARGIN, Run
from gsurg.surgery.verify.metrics import Comparison, compare_runs, worst
from gsurg.surgery.verify.regions import producer
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict

if TYPE_CHECKING:
    from gsurg.surgery.run.context import PassContext
    from gsurg.surgery.run.protocol import Promise

DEFAULT_BUDGET = 20.0


class Verifier:
    def __init__(self, original: Program, sampler: Sampler) -> None:
        self._sampler = sampler
        self._start_from(original, sampler.cases(original))

    def _start_from(self, baseline: Program, cases: list[Case]) -> None:
        self._baseline = baseline
        self.cases = cases
        self._steps = Steps()
        """The host steps that make the current stage equal the baseline."""
        self._latest = [case.outputs for case in cases]
        """The current stage's own outputs."""
        self._inexact = False
        """Whether a budget or a floor has let some stage differ by more than rounding."""
        self._distance: list[Comparison] = []
        """The current stage against the original."""
        self._converted: tuple[Program, list[Sample], list[Arrays]] | None = None
        """The stage that came from another level, with its samples and outputs."""

    def hold_to(self, eager: Sequence[Case]) -> Verdict:
        """From here on, the original's outputs are the torch module's own, on the samples that have them."""
        self.cases = [
            next((each for each in eager if each.sample is case.sample), case) for case in self.cases
        ]
        self._distance = self._against_original(self._latest)
        self._inexact = not all(each.holds() for each in self._distance)
        return Verdict(self._distance, self._distance)

    def check(
        self, after: Program, context: PassContext, promise: Promise, changes: Sequence[Change]
    ) -> Verdict:
        """Raises BrokenPromise. Otherwise `after` becomes the current stage."""
        before, bridge = context.program, context.bridge
        local = Steps(bridge.before, bridge.after)
        if bridge.adapt is not None:
            return self._check_new_inputs(before, after, bridge.adapt, context.min_snr)
        if bridge.cut or bridge.reference:
            return self._check_cut(bridge.reference or before, after, local)
        verdict = Verdict()
        if promise == "interface":
            self._narrow(before, after, local, verdict)

        samples = self._samples()
        raw = self._run(after, [Sample(s.label, local.before(s.feeds)) for s in samples])
        results = [local.after(outputs) for outputs in raw]
        table = self._compare(self._latest, results)
        verdict.previous = list(chain(*table))
        verdict.original = self._against_original(results)

        min_snr = DEFAULT_BUDGET if context.min_snr is None and promise == "budget" else context.min_snr
        if failing := [i for i, row in enumerate(table) if not all(each.holds(min_snr) for each in row)]:
            runs = [Run(self.cases[i].sample, samples[i].feeds, self._latest[i], results[i]) for i in failing]
            if after.level == before.level:
                # Behind new host steps, no region gets the tensors that it got before.
                explain(before, after, [] if bridge.before else changes, runs, min_snr, verdict)
            else:
                self._explain_conversion(before, after, changes, runs, verdict)
        self._distance = verdict.original
        if after.level != before.level:
            self._converted = after, samples, raw
        self._inexact |= not all(each.holds() for each in (*verdict.previous, *verdict.original))
        self._steps, self._latest = nest(self._steps, local), raw
        return verdict

    def _explain_conversion(
        self, before: Program, after: Program, changes: Sequence[Change], runs: list[Run], verdict: Verdict
    ) -> None:
        if after.has_free_noise() and not any(each.problem for each in verdict.previous):
            verdict.notes.append("its noise cannot be pinned in this runtime, so only shapes were compared")
        elif not conversion.within_loss(self._distance, verdict):
            if after.level != "pte":
                explain(before, after, changes, runs, None, verdict)
            elif not conversion.within_floor(before, runs, verdict):
                first = worst(each for each in verdict.previous if not each.holds())
                assert first is not None
                raise BrokenPromise(differs(first), verdict, self._sample_named(first.sample), first)

    def check_file(self, written: Program) -> Verdict:
        """Runs the file as a user would, and compares it with the original."""
        samples = self._samples()
        shipped = self._run(written, samples, Probe(as_shipped=True))
        verdict = Verdict(original=self._against_original(shipped))
        if all(each.holds() for each in verdict.original) or written.has_free_noise():
            return verdict

        # The runtime's optimizer rounds in its own way, so the original gets the same treatment.
        originals = [case.sample for case in self.cases]
        peers = self._run(self._baseline, originals, Probe(as_shipped=True))
        against_peers = list(chain(*self._compare(peers, [self._steps.after(o) for o in shipped])))
        if all(each.holds() for each in against_peers):
            return Verdict(original=against_peers)

        literal = self._run(written, samples)
        verdict.previous = list(chain(*self._compare(self._latest, literal)))
        wrong = [each for each in verdict.previous if not each.holds()]
        if not self._inexact:
            moved = self._compare([case.outputs for case in self.cases], peers)
            if self._converted is not None and len(self._converted[1]) == len(self.cases):
                converted, fed, outputs = self._converted
                moved += self._compare(outputs, self._run(converted, fed, Probe(as_shipped=True)))
            floor = min(each.snr for each in chain(*moved))
            wrong += [each for each in verdict.original if not each.holds(floor - MARGIN)]
        if first := worst(wrong):
            raise BrokenPromise(differs(first), verdict, self._sample_named(first.sample), first)
        cause = (
            "the loss or floor above"
            if self._inexact
            else "how far the runtime's optimizer moves the original"
        )
        if min(each.snr for each in against_peers) > min(each.snr for each in verdict.original):
            verdict.original = against_peers  # what a user who runs both files would see
        verdict.notes.append(f"the file computes what the last stage did; it is off by {cause}")
        return verdict

    def resample_with(self, sampler: Sampler) -> None:
        """For a pass that gives the model other inputs."""
        self._sampler = sampler

    def current_feeds(self) -> list[Arrays]:
        return [sample.feeds for sample in self._samples()]

    def _check_cut(self, before: Program, after: Program, local: Steps) -> Verdict:
        """A part of the graph must give what the whole gave inside."""
        signature = after.signature()
        samples = [Sample(sample.label, local.before(sample.feeds)) for sample in self._samples()]
        inner = [p.name for p in signature.inputs if not p.optional and p.name not in samples[0].feeds]
        outputs = [port.name for port in signature.outputs]
        cases = []
        for sample, trace in zip(
            samples, self._run(before, samples, Probe(fetch=[*inner, *outputs])), strict=True
        ):
            known = sample.feeds | trace
            feeds = {port.name: known[port.name] for port in signature.inputs if port.name in known}
            cases.append(Case(Sample(sample.label, feeds), {name: trace[name] for name in outputs}))
        return self._rebase(after, cases)

    def _check_new_inputs(
        self, before: Program, after: Program, adapt: Callable[[Arrays], Arrays], min_snr: float | None
    ) -> Verdict:
        samples = [case.sample for case in self._sampler.cases(after)]
        self.cases = [Case(sample, {}) for sample in samples]
        expected = self._run(before, [Sample(sample.label, adapt(sample.feeds)) for sample in samples])
        return self._rebase(after, [Case(*pair) for pair in zip(samples, expected, strict=True)], min_snr)

    def _rebase(self, after: Program, cases: list[Case], min_snr: float | None = None) -> Verdict:
        """`after` must give these cases' outputs. From here on it is the original."""
        self._start_from(after, cases)
        comparisons = self._against_original(self._run(after, self._samples()))
        verdict = Verdict(comparisons, comparisons)
        self._inexact = not all(each.holds() for each in comparisons)
        if first := worst(each for each in comparisons if not each.holds(min_snr)):
            raise BrokenPromise(differs(first), verdict, None, first, producer(after.rows(), first.value))
        return verdict

    def _narrow(self, before: Program, after: Program, local: Steps, verdict: Verdict) -> None:
        """Replaces the samples that a pass has made invalid by fixing a dimension."""
        ports = after.signature().inputs
        fits = [misfit(local.before(sample.feeds), ports) is None for sample in self._samples()]
        if any(fits) and (all(fits) or not self._sampler.is_made_up):
            self.cases = [case for case, fit in zip(self.cases, fits, strict=True) if fit]
            self._latest = [outputs for outputs, fit in zip(self._latest, fits, strict=True) if fit]
            return
        if not self._sampler.is_made_up:
            verdict.notes.append("none of the given inputs fits the new shapes; made up others")
        try:
            cases = self._sampler.invent(before, before.session(), ports)
        except InputError as error:
            raise BrokenPromise(f"the model does not run at the new shapes: {error}") from error
        samples = [case.sample for case in cases]
        if before is self._baseline or any(
            misfit(s.feeds, self._baseline.signature().inputs) for s in samples
        ):
            self._start_from(before, cases)
        else:
            self.cases = [
                Case(*pair) for pair in zip(samples, self._run(self._baseline, samples), strict=True)
            ]
            self._latest = [case.outputs for case in cases]

    def _samples(self) -> list[Sample]:
        """As the current stage takes them."""
        return [replace(case.sample, feeds=self._steps.before(case.sample.feeds)) for case in self.cases]

    def _sample_named(self, label: str) -> Sample:
        return next(case.sample for case in self.cases if case.sample.label == label)

    def _run(self, program: Program, samples: list[Sample], probe: Probe | None = None) -> list[Arrays]:
        results: list[Arrays] = []
        try:
            run = program.session(probe)
            for sample in samples:
                results.append(run(sample.feeds))
        except RunError as error:
            sample = self.cases[len(results)].sample
            raise BrokenPromise(
                f"the result does not run on {sample.label}: {error}.", None, sample
            ) from error
        return results

    def _compare(self, references: list[Arrays], results: list[Arrays]) -> list[list[Comparison]]:
        return compare_runs([case.sample.label for case in self.cases], references, results)

    def _against_original(self, results: list[Arrays]) -> list[Comparison]:
        expected = [case.outputs for case in self.cases]
        return list(chain(*self._compare(expected, [self._steps.after(outputs) for outputs in results])))
