"""Captures a model in one way after another, until the runner finds a graph right and can convert it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from gsurg.exporters import explain, prepare
from gsurg.exporters.branches import Branches
from gsurg.exporters.capture import (
    LAST_LEGACY_OPSET,
    WAYS,
    Captured,
    Way,
    capture,
    capture_legacy,
    interface_of,
    is_scripted,
)
from gsurg.exporters.settings import ExportSettings
from gsurg.surgery.errors import CheckError, InputError
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.levels import OUTPUT_LEVELS
from gsurg.surgery.private_api.torch import drop_input_guards
from gsurg.surgery.run import runner
from gsurg.surgery.run.job import Capture, Finished, Job
from gsurg.surgery.run.protocol import DEFAULT_OPSET, Call
from gsurg.surgery.run.report import Listener, Stage
from gsurg.surgery.run.state import RunState
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.verify.verdict import BrokenPromise

_OWN_STAGES = ("input", "split-complex", "to-onnx")
"""A failure in these is the capture's, and not that of a pass which the user named."""


class Attempts:
    def __init__(self, settings: ExportSettings, job: Job, folder: Path, listener: Listener) -> None:
        """The legacy exporter writes into `folder`."""
        label = job.model if isinstance(job.model, str) else None
        # A pass that gives the model new inputs takes the user's samples for itself.
        are_for_later = any(call.declaration.new_inputs for call in job.calls)
        samples = SampleSettings() if are_for_later else job.settings.samples
        listener.working(f"loading {label or 'the model'}")
        self._eager = prepare.load(job.model, settings, samples)
        listener.working("running the model")
        self._branches = Branches(self._eager, prepare.example_for(self._eager, samples))

        wants_onnx = settings.opset is not None or settings.exporter == "legacy"
        job = replace(job, label=label, goal="onnx" if wants_onnx else None)
        self._job, self._are_for_later = job if are_for_later else job.with_dims({}), are_for_later
        self._opset, self._folder = settings.opset or DEFAULT_OPSET, folder
        self._listener = _HeldBack(listener)
        self._ranges = interface_of(self._eager.inputs, []).ranges
        self._ways = self._ways_for(settings)
        self._samples: dict[str, Sample] = {}
        self._traced_up_to: dict[str, int] = {}
        self._setback = ""
        """Why the first way did not serve."""

    def run(self) -> Finished:
        try:
            return self._next()
        finally:
            self._listener.release()

    def _ways_for(self, settings: ExportSettings) -> list[Way]:
        job = self._job
        level = OUTPUT_LEVELS[job.output.suffix.lower()] if job.output else job.target and job.target.level
        takes_onnx = (level or job.goal) == "onnx" and all(
            "onnx" in call.declaration.levels for call in job.calls
        )
        if settings.exporter == "legacy" or (takes_onnx and is_scripted(self._eager.flat)):
            return ["legacy"]
        if is_scripted(self._eager.flat):
            raise InputError(
                "torch.export cannot capture TorchScript. Write a .onnx file, with --exporter legacy."
            )
        # The legacy exporter freezes sizes without a word, so it is no fallback for a run that checks nothing.
        return [way for way in WAYS if way != "legacy" or (takes_onnx and job.settings.verify)]

    def _next(self) -> Finished:
        """Run the job on the first of the remaining ways that captures. If none does, raise the first one's error."""
        errors = []
        while self._ways:
            way, example = self._ways[0], self._branches.example
            self._listener.working(f"capturing the graph by {WAYS[way]}")
            try:
                if way == "legacy":
                    captured = capture_legacy(self._eager, example, self._opset, self._folder / "legacy.onnx")
                else:
                    captured = capture(self._eager, example, way, self._branches.gated)
            except CheckError as error:
                errors.append(error)
                self._give_up_way(f"stops at {explain.place_of(error) or 'an error'}")
                continue
            try:
                return self._run(captured, [])
            except CheckError as error:
                raise (errors[0] if errors and _is_captures_fault(error) else error) from None
        raise errors[0]

    def _give_up_way(self, reason: str) -> None:
        way = self._ways.pop(0)
        self._setback = self._setback or f", since {WAYS[way]} {reason}"

    def _run(self, captured: Captured, first_calls: list[Call]) -> Finished:
        job, eager, model = self._job, self._eager, captured.model
        self._traced_up_to |= captured.traced_up_to
        if self._traced_up_to and not job.settings.verify:
            name, size = next(iter(self._traced_up_to.items()))
            raise CheckError(
                f"the code takes another path beyond {name}={size}. "
                "Leave out --no-verify, to see if the graph holds there."
            )
        is_raw = not (job.calls or job.target or (job.output and job.output.suffix.lower() == ".pte"))
        if isinstance(model, Path):
            first_calls = [job.find(f"set-opset:{self._opset}")] if self._opset > LAST_LEGACY_OPSET else []
            job = job if self._are_for_later else job.with_dims(prepare.sample_ranges(eager.inputs))
            eager.pins_noise = True
        else:
            eager.pins_noise = any(map(nodes.is_random, nodes.calls(model.graph_module)))
            if job.settings.verify:
                drop_input_guards(model)  # the check decides whether the graph holds on their other side
        notes = [f"captured by {WAYS[self._ways[0]]}{self._setback}", *self._branches.note(), *captured.notes]
        facts = Capture(
            eager,
            is_raw,
            partial(self._rescue, captured),
            self._ranges,
            captured.findings.assumptions,
            list(self._samples.values()),
            self._traced_up_to,
        )
        calls = [*first_calls, *job.calls]
        job = replace(job, model=model, calls=calls, notes=[*eager.notes, *notes], capture=facts)
        self._listener.begin()
        return runner.run(job, self._listener)

    def _rescue(self, captured: Captured, error: CheckError, state: RunState) -> Finished | None:
        """Try what may mend a failure. Return None, with the cause added to `error`, if nothing does."""
        stage, sample = state.stages[-1].name, error.sample if isinstance(error, BrokenPromise) else None
        tried = [case.sample for case in state.saved.cases] if state.saved else []
        for each in [*tried, *filter(None, [sample] if stage == "input" else [])]:
            self._samples[each.label] = replace(each, role="edge") if each.decides else each

        if stage == "input" and sample is not None:
            cause = self._branches.diagnose(captured, sample.feeds)
            error.args = (f"the captured graph is not the module: {error}\n{cause or explain.UNKNOWN_CAUSE}",)
            if cause is None:
                self._give_up_way(f"gives a graph that is wrong on {sample.label}")
            elif not self._branches.mend(captured, sample.feeds):
                return None
        elif stage in _OWN_STAGES[1:] or (
            stage == "output" and set(state.done) <= {f"to-onnx:opset={self._opset}"}
        ):
            if stage != "split-complex" and state.program.is_complex() and "split-complex" not in state.done:
                return self._run(captured, [self._job.find("split-complex")])
            self._give_up_way(f"fails in {stage}")
            # The other ways would record the same operators.
            self._ways = [way for way in self._ways if way == "legacy"]
        else:
            return None
        if not self._ways:
            return None
        held = self._listener.begin()
        try:
            return self._next()
        except CheckError as later:
            if not _is_captures_fault(later):
                raise
        self._listener.begin(held)
        return None


def _is_captures_fault(error: CheckError) -> bool:
    return error.report is None or error.report["error"]["stage"] in _OWN_STAGES


class _HeldBack:
    """A listener that shows an attempt's stages only once another attempt can no longer take its place."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._held: list[Stage] = []

    def begin(self, held: list[Stage] | None = None) -> list[Stage]:
        """Swap the stages that are held for these, or for none."""
        earlier, self._held = self._held, held or []
        return earlier

    def working(self, text: str) -> None:
        self._listener.working(text)

    def finished(self, stage: Stage) -> None:
        self._held.append(stage)
        if stage.name not in (*_OWN_STAGES, "output"):
            self.release()

    def release(self) -> None:
        for stage in self.begin():
            self._listener.finished(stage)
