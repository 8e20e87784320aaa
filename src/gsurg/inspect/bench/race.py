"""Runs models in turns, so that whatever else the machine does slows them all alike."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from gsurg.inspect.bench import figures
from gsurg.inspect.bench.entrants import Entrant, enter
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.timing.process import TimedModel
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.storage.scratch import Scratch

_SECONDS_A_MODEL, _MOST_ROUNDS = 2.0, 500
_PROFILE_SECONDS, _MOST_PROFILED_RUNS = 0.5, 10


@dataclass(frozen=True)
class Settings:
    samples: SampleSettings
    threads: int | None = None
    runs: int | None = None
    operators: bool = True

    def sampler_for(self, program: Program) -> Sampler:
        return Sampler(program, self.samples)


def race(paths: Sequence[Path], settings: Settings, working: Callable[[str], None]) -> dict[str, Any]:
    """Each model's speed is given against the first's."""
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(Scratch())
        working("finding inputs")
        lanes = []
        for entrant in enter(paths, settings.sampler_for, scratch):
            working(f"loading {entrant.path}")
            lanes.append(_Lane(entrant, cleanup.enter_context(TimedModel()), settings.threads))

        rounds, deadline = 0, time.perf_counter() + _SECONDS_A_MODEL * len(lanes)
        while rounds < (settings.runs or _MOST_ROUNDS):
            if not settings.runs and rounds >= figures.FEWEST_ROUNDS and time.perf_counter() > deadline:
                break
            working("timing")
            first = rounds % len(lanes)  # so that none is always the first
            for lane in (*lanes[first:], *lanes[:first]):
                lane.run()
            rounds += 1

        models = [lane.report(None if lane is lanes[0] else lanes[0]) for lane in lanes]
        for lane, report in zip(lanes, models, strict=True) if settings.operators else ():
            working(f"profiling {report['model']}")
            report["operators"] = lane.operators(scratch.path)
    return {"ok": True, "runs": rounds, "threads": settings.threads, "models": models}


class _Lane:
    def __init__(self, entrant: Entrant, model: TimedModel, threads: int | None) -> None:
        self._entrant, self._model = entrant, model
        self._notes = list(entrant.notes)
        self._seconds: list[float] = []
        with self._explained("does not load", "`gsurg check` says what blocks it"):
            self._runtime, self._load_seconds = model.load(entrant.file, entrant.sample.feeds, threads)
        self.run()
        self._first_seconds = self._seconds.pop()

    def run(self) -> None:
        what = f"does not run on {self._entrant.sample.label}"
        with self._explained(what, "Give --inputs or --dim sizes that every model takes"):
            self._seconds.append(self._model.run())

    def report(self, baseline: "_Lane | None") -> dict[str, Any]:
        entrant = self._entrant
        return {
            "model": str(entrant.path),
            "runtime": self._runtime,
            "bytes": entrant.bytes,
            "sample": entrant.sample.label,
            "load_ms": self._load_seconds * 1e3,
            "first_run_ms": self._first_seconds * 1e3,
            "latency_ms": figures.latency(self._seconds),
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
            raise InputError(f"{self._entrant.path} {what}: {error}. {next_step}.") from error
