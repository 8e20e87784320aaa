"""One side of a check: a program, the runtime that runs it, and the way in which it is driven."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gsurg.host.steps import Steps
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.background import Task
from gsurg.surgery.runtimes.isolation import CAN_ISOLATE, run_isolated
from gsurg.surgery.runtimes.session import CONTINUES, NUDGE, Probe, Runtime, Session
from gsurg.surgery.samples.playback import on_host
from gsurg.surgery.samples.sample import Sample

_MOST_ELEMENTS_AHEAD = 1 << 19
"""In all inputs of a sample. A longer run keeps several cores busy by itself, and two at once need twice the memory."""


@dataclass(frozen=True)
class Drive:
    """How to get the reference's outputs from a graph. This one calls it once, with host steps on either side."""

    before: Callable[[Arrays], Arrays] = dict
    after: Callable[[Arrays], Arrays] = dict

    @classmethod
    def hosted(cls, steps: Steps) -> "Drive":
        return cls(steps.before, steps.after)

    def run(self, call: Session, inputs: Arrays) -> Arrays:
        """Compute the outputs for one set of inputs. A drive that calls the graph in a loop overrides this."""
        return on_host(self.after, call(on_host(self.before, inputs)))


class RunResult(NamedTuple):
    outputs: Arrays
    """By the reference's names."""
    feeds: Arrays
    raw: Arrays
    """What the graph itself took and gave in its last call."""


@dataclass(frozen=True)
class Subject:
    program: Program
    drive: Drive = Drive()
    runtime: Runtime | None = None
    outputs: Sequence[str] | None = None
    """The values that count as its outputs, where those are not the graph's."""
    inner_inputs: Sequence[str] = ()
    """Computed values that the drive feeds."""
    names: Mapping[str, str] | None = None
    """Its own name for each inner value of the reference. By default they are the same."""
    watched: Sequence[str] = ()
    """Inner values to return beside the outputs."""
    nudged: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    stand_in: Session | None = None
    """What runs in the program's place, as a torch module does for its captured graph."""
    _sessions: dict[Any, Session | Task[Session]] = field(default_factory=dict, repr=False, compare=False)
    _ahead: dict[int, tuple[Sample, Task[RunResult]]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    """The runs that were started early, by the identity of their sample."""

    def watching(self, names: Sequence[str], *, outputs: bool = False) -> "Subject":
        """Return a subject that gives these inner values, and computes only what they need unless `outputs`."""
        if outputs:
            return replace(self, watched=names, _sessions={})
        return replace(self, drive=Drive(self.drive.before), outputs=(), watched=names, _sessions={})

    def followed_by(self, step: Callable[[Arrays], Arrays]) -> "Subject":
        """Return a subject whose outputs go through this further step. It shares the loaded sessions."""
        return replace(self, drive=Drive(self.drive.before, lambda outputs: step(self.drive.after(outputs))))

    def nudging(self, nudged: Mapping[str, tuple[str, float]]) -> "Subject":
        return replace(self, nudged=nudged, _sessions={})

    def load_ahead(self, sample: Sample) -> None:
        """Start to load the session that this sample will need, where that can be done in the background."""
        injected = self._injected(sample)
        if self._can_run_ahead() and frozenset(injected) not in self._sessions:
            load = partial(
                self.program.session, Probe(self._wanted()[2], injected, self.nudged), self.runtime
            )
            self._sessions[frozenset(injected)] = Task(load)

    def run_ahead(self, samples: Iterable[Sample]) -> None:
        """Start to run the short ones among these samples in the background. `result` picks up each run once."""
        for sample in samples if self._can_run_ahead() else ():
            self.load_ahead(sample)
            if _is_short(sample) and id(sample) not in self._ahead:
                self._ahead[id(sample)] = sample, Task(partial(self._result, sample, 0))

    def _can_run_ahead(self) -> bool:
        is_one_call = type(self.drive) is Drive and not (self.stand_in or self.inner_inputs)
        return is_one_call and self.program.prepare_to_run_ahead(self.runtime)

    def run(self, sample: Sample, ulps: float = 0) -> Arrays:
        """Raise RunError if it does not run."""
        return self.result(sample, ulps).outputs

    def result(self, sample: Sample, ulps: float = 0) -> RunResult:
        started = None if ulps else self._ahead.pop(id(sample), None)
        return started[1].result() if started else self._result(sample, ulps)

    def _result(self, sample: Sample, ulps: float) -> RunResult:
        injected = self._injected(sample)
        extra = injected | ({NUDGE: np.array(ulps, np.float32)} if self.nudged else {})
        outputs, watched, fetch = self._wanted()
        last: list[Arrays] = [{}, {}]

        def call(feeds: Mapping[str, Any]) -> Arrays:
            is_later_call = bool(last[1])
            if is_later_call and self.program.updates_buffers():
                if self.stand_in:
                    raise RunError("the torch module starts afresh on each call")
                extra[CONTINUES] = np.True_
            session = self._session(fetch, injected | {name: feeds[name] for name in self.inner_inputs})
            is_risky = sample.may_crash and CAN_ISOLATE and self.program.level == "onnx" and not self.stand_in
            runtime = self.runtime or self.program.own_runtime
            is_risky = is_risky and (runtime is None or runtime.is_in_process)
            raw = run_isolated(session, {**feeds, **extra}) if is_risky else session({**feeds, **extra})
            last[:] = dict(feeds), raw
            return {name: injected.get(name, raw[name]) for name in outputs}

        if sample.feedback:
            found = sample.feedback.play(partial(self.drive.run, call), sample.feeds)
        else:
            found = self.drive.run(call, sample.feeds)
        return RunResult({name: last[1][own] for name, own in watched.items()} | found, *last)

    def _own(self, name: str) -> str | None:
        return name if self.names is None else self.names.get(name)

    def _wanted(self) -> tuple[Sequence[str], dict[str, str], Sequence[str] | None]:
        """Return its outputs, its own name for each watched value, and what a probe fetches for both."""
        own = [port.name for port in self.program.signature().outputs]
        outputs = own if self.outputs is None else self.outputs
        watched = {name: self._own(name) or name for name in self.watched}
        is_plain = self.outputs is None and not watched
        return outputs, watched, None if is_plain else list(dict.fromkeys([*outputs, *watched.values()]))

    def _injected(self, sample: Sample) -> Arrays:
        return {own: each for name, each in sample.injected.items() if (own := self._own(name))}

    def _session(self, fetch: Sequence[str] | None, override: Arrays) -> Session:
        if self.stand_in is not None:
            return self.stand_in
        key = frozenset(override)
        if key not in self._sessions:
            self._sessions[key] = self.program.session(Probe(fetch, override, self.nudged), self.runtime)
        found = self._sessions[key]
        return found.result() if isinstance(found, Task) else found


def _is_short(sample: Sample) -> bool:
    """Tell whether a sample is one short call, which needs no fork. The user's may be long at any size."""
    elements = sum(map(np.size, sample.feeds.values()))
    return (
        sample.role != "given"
        and elements <= _MOST_ELEMENTS_AHEAD
        and not (sample.may_crash or sample.feedback)
    )
