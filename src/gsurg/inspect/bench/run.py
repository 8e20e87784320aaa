"""Runs models in turns, so that whatever else the machine does slows them all alike."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from gsurg.inspect.bench import figures
from gsurg.inspect.bench.subjects import Contender, prepare
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Runtime
from gsurg.surgery.runtimes.timing.process import TimedModel
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.storage import meta
from gsurg.surgery.storage.scratch import Scratch

_SECONDS_PER_MODEL, _MOST_ROUNDS = 2.0, 500
"""Without --runs, timing ends at either limit. More would narrow the interval, and keep the user waiting."""
_PROFILE_SECONDS, _MOST_PROFILED_RUNS = 0.5, 10
"""The same for profiling, which only has to rank the operators."""


@dataclass(frozen=True)
class BenchSettings:
    samples: SampleSettings
    threads: int | None = None
    runs: int | None = None
    operators: bool = True
    runtime: Runtime | None = None
    """Where the models run, if not on this CPU in their own runtime."""

    def sampler_for(self, program: Program, path: Path) -> Sampler:
        inherited = meta.inherited_steps(path)[0] if self.samples.inputs else None
        return Sampler(program, self.samples, inherited=inherited)


def benchmark(
    paths: Sequence[Path], settings: BenchSettings, working: Callable[[str], None]
) -> dict[str, Any]:
    """Time the models, and report each one's speed against the first's."""
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(Scratch())
        working("finding inputs")
        timers = []
        for subject in prepare(paths, settings.sampler_for, scratch, settings.samples.sample_rate):
            working(f"loading {subject.path}")
            timers.append(_Timer(subject, cleanup.enter_context(TimedModel()), settings))

        rounds, deadline = 0, time.perf_counter() + _SECONDS_PER_MODEL * len(timers)
        while rounds < (settings.runs or _MOST_ROUNDS):
            if not settings.runs and rounds >= figures.FEWEST_ROUNDS and time.perf_counter() > deadline:
                break
            working("timing")
            first = rounds % len(timers)  # so that none is always the first
            for timer in (*timers[first:], *timers[:first]):
                timer.run()
            rounds += 1

        models = [timer.report(None if timer is timers[0] else timers[0]) for timer in timers]
        if settings.operators and not settings.runtime:
            for timer, report in zip(timers, models, strict=True):
                working(f"profiling {report['model']}")
                report["operators"] = timer.operators(scratch.path)
    return {"ok": True, "runs": rounds, "threads": settings.threads, "models": models}


class _Timer:
    def __init__(self, subject: Contender, model: TimedModel, settings: BenchSettings) -> None:
        self._subject, self._model = subject, model
        self._notes = list(subject.notes)
        self._seconds: list[float] = []
        self._first_outputs: list[float] = []
        with self._explained("does not load", "`gsurg check` says what blocks it"):
            self._runtime, self._load_seconds = model.load(
                subject.file, subject.sample.feeds, settings.threads, subject.streaming, settings.runtime
            )
        self.run()
        self._first_seconds = self._seconds.pop()
        self._first_outputs.clear()

    def run(self) -> None:
        what = f"does not run on {self._subject.sample.label}"
        with self._explained(what, "Give --inputs or --dim sizes that every model takes"):
            first, last = self._model.run()
        self._first_outputs.append(first)
        self._seconds.append(last)

    def report(self, baseline: "_Timer | None") -> dict[str, Any]:
        subject = self._subject
        return {
            "model": str(subject.path),
            "runtime": self._runtime,
            "bytes": subject.bytes,
            "sample": subject.sample.label,
            "load_ms": self._load_seconds * 1e3,
            "first_run_ms": self._first_seconds * 1e3,
            "latency_ms": figures.latency(self._seconds),
            "first_output_ms": median(self._first_outputs) * 1e3,
            "streams": subject.streaming is not None,
            "real_time_factor": subject.sample.seconds and median(self._seconds) / subject.sample.seconds,
            "speed": baseline and figures.speed(baseline._seconds, self._seconds),
            "memory_bytes": self._model.memory(),
            "operators": None,
            "notes": self._notes,
        }

    def operators(self, folder: Path) -> list[dict[str, Any]] | None:
        runs = max(1, min(int(_PROFILE_SECONDS / median(self._seconds)), _MOST_PROFILED_RUNS))
        try:
            spent = self._model.operators(runs, folder)
        except RunError as error:
            self._notes.append(f"its operators could not be timed: {error}")
            return None
        ranked = sorted(spent.items(), key=lambda item: -item[1].seconds)
        return [{"op": op, "calls": round(each.calls), "ms": each.seconds * 1e3} for op, each in ranked]

    @contextmanager
    def _explained(self, what: str, next_step: str) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            raise InputError(f"{self._subject.path} {what}: {error}. {next_step}.") from error
