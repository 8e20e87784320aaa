"""Holds the models that are being looked at, and does all the work that needs them loaded."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gsurg.host.steps import describe
from gsurg.inspect.blame.effect import Blame
from gsurg.inspect.blame.hybrid import Hybrid
from gsurg.inspect.blame.search import search
from gsurg.inspect.diff import sides
from gsurg.inspect.diff.matching import Matching, match
from gsurg.inspect.diff.numerics import DivergenceSearch, Numerics
from gsurg.inspect.diff.sides import Incomparable, Side, pair_up
from gsurg.inspect.diff.sketch import Sketch, as_audio, has_audio, sketch
from gsurg.inspect.diff.tracing import OnProgress, Survey, survey
from gsurg.inspect.run_reader import read_job, read_run, read_sample
from gsurg.inspect.scopes import with_inferred_scopes
from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.errors import Error, InputError, RunError
from gsurg.surgery.graph.lineage import Row, flatten
from gsurg.surgery.graph.ports import Signature
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Runtime
from gsurg.surgery.samples import saved
from gsurg.surgery.samples.sample import Case
from gsurg.surgery.samples.sampler import Sampler, stated_rate
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.storage import meta
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.hearing import NO_LIMITS, Heard
from gsurg.surgery.verify.tolerance import Tolerance


@dataclass(frozen=True)
class WorkbenchSettings:
    paths: Sequence[Path]
    """Model files, or one run folder."""
    samples: SampleSettings = field(default_factory=SampleSettings)
    min_snr: float | None = None
    memory_mb: int = 1024
    trust_pt2: bool = False
    limits: Heard = NO_LIMITS
    runtime: Runtime | None = None
    """Where the last model runs. The others run on the CPU."""
    trusted_paths: Sequence[Path] = ()
    """The files that are trusted even without `trust_pt2`, such as one that was written from a model in memory."""


def _quietly(*_: object) -> None:
    pass


class Workbench:
    """Its methods name a stage by its index in `snapshots`."""

    def __init__(self, request: WorkbenchSettings) -> None:
        self._request = request
        self._scratch = Scratch()
        self._programs: dict[Path, Program] = {}
        self._elsewhere: Program | None = None
        self._cases: dict[Path | None, list[Case]] = {}
        self._snapshots: list[Snapshot] = []
        self._samplers: dict[Path | None, Sampler] = {}
        self._search: tuple[tuple[int, int], DivergenceSearch] | None = None
        """The pair that was compared last, whose verdict holds for each of its samples."""
        self._traced: tuple[tuple[int, int, int | None], Numerics] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.__exit__()

    @property
    def input_notes(self) -> list[str]:
        """What the user should know about how their inputs were read."""
        return list(dict.fromkeys(note for sampler in self._samplers.values() for note in sampler.notes))

    def snapshots(self, progress: OnProgress = _quietly) -> list[Snapshot]:
        paths = self._request.paths
        if folders := [path for path in paths if path.is_dir()]:
            if len(paths) > 1:
                raise InputError(f"{folders[0]} is a folder. Name model files, or one run folder by itself.")
            self._snapshots = read_run(folders[0])
            return self._snapshots
        is_clear = len({path.name for path in paths}) == len(set(paths))
        for index, path in enumerate(paths):
            progress(f"loading {path}", index / len(paths))
            self._snapshots.append(
                _snapshot(path.name if is_clear else str(path), path, self._load(path), len(paths) > 1)
            )
        if (runtime := self._request.runtime) is not None:
            if (last := self._snapshots[-1]).level != "onnx":
                raise InputError(
                    f"{runtime.name} runs ONNX models, and {paths[-1]} is none. Leave --run out."
                )
            self._snapshots[-1] = replace(last, name=f"{last.name} in {runtime.name}")
        self._sampler(self._side(0))  # so that bad --inputs are refused at once
        return self._snapshots

    def weights(self, stage: int, progress: OnProgress = _quietly) -> dict[str, Sketch]:
        progress("reading the weights", 0.0)
        stored = self._side(stage).program.stored_values()
        return {name: found for name, value in stored if (found := sketch(value)) is not None}

    def survey(self, stage: int, sample: int | None = None, progress: OnProgress = _quietly) -> Numerics:
        side = self._side(stage)
        progress("making inputs", 0.0)
        cases = self._cases_of(side)
        heard = (case for case in cases if has_audio(sides.hosted(side, side.steps.after, case.outputs)))
        case = next(heard, cases[0]) if sample is None else cases[sample % len(cases)]
        label = case.sample.label
        found = survey(
            side.program, case.sample.feeds, self._budget, lambda share: progress(f"running {label}", share)
        )
        waves = {
            name: as_audio(value)
            for name, value in sides.hosted(side, side.steps.after, case.outputs).items()
        }
        return Numerics(
            Matching(),
            [each.sample.label for each in cases],
            label,
            surveys=(Survey(), found),
            audio={name: (None, wave) for name, wave in waves.items() if wave is not None},
            sample_rate=self._sample_rate(side),
            agree=True,
            notes=[*self.input_notes, *([found.stopped] if found.stopped else [])],
        )

    def compare(self, a: int, b: int, sample: int | None = None, progress: OnProgress = _quietly) -> Numerics:
        if self._search is None or self._search[0] != (a, b):
            first, second = self._side(a), self._side(b)
            matching = match(first.snapshot, second.snapshot)
            progress("running both models", 0.0)
            try:
                pairing = pair_up(first, second, matching, self._cases_of)
            except Incomparable as error:
                return Numerics(matching, notes=[*self.input_notes, str(error)])
            sampler = self._samplers[pairing.source.snapshot.path]
            tolerance = replace(Tolerance.loss(self._request.min_snr), heard=self._request.limits)
            self._search = (
                (a, b),
                DivergenceSearch(pairing, matching, sampler, tolerance, self._budget),
            )
        found = self._search[1].run(sample, progress)
        self._traced = (a, b, sample), found
        return replace(
            found, sample_rate=self._sample_rate(self._side(a)), notes=[*self.input_notes, *found.notes]
        )

    def blame(
        self,
        a: int,
        b: int,
        sample: int | None = None,
        progress: OnProgress = _quietly,
        so_far: Callable[[Blame], None] = _quietly,
    ) -> Blame | None:
        """Rank what changed by its effect, on the sample that `compare` shows. Return None if no inner values pair."""
        if self._traced is None or self._traced[0] != (a, b, sample):
            self.compare(a, b, sample, progress)
        if self._search is None or self._traced is None or self._traced[0] != (a, b, sample):
            return None
        numerics, pair = self._traced[1], self._search[1]
        if not numerics.drifts:
            return None
        hybrid = Hybrid(pair.pairing, pair.trial(numerics.sample), numerics)
        return search(hybrid, numerics.sample, pair.pairing.a.program.size(), progress, so_far)

    def time_shares(self, stage: int, progress: OnProgress = _quietly) -> dict[str, float]:
        """Time the nodes on the largest sample, since a short one shows little but each node's overhead."""
        progress("timing the nodes", 0.0)
        side = self._side(stage)
        with suppress(RunError, InputError):
            feeds = (case.sample.feeds for case in self._cases_of(side) if case.sample.decides)
            largest = max(feeds, key=lambda each: sum(getattr(value, "size", 0) for value in each.values()))
            return {} if side.program.own_runtime else side.program.time_shares(largest)
        return {}

    def signature(self, stage: int) -> Signature:
        return self._side(stage).program.signature()

    def output_snr(self, a: int, b: int, progress: OnProgress = _quietly) -> float | None:
        """Return the lowest SNR over outputs and samples, or None if the two cannot be compared."""
        first, second = self._side(a), self._side(b)
        progress(f"running {second.snapshot.name}", 0.0)
        with suppress(Error):
            return pair_up(first, second, match(first.snapshot, second.snapshot), self._cases_of).lowest_snr()
        return None

    @property
    def _budget(self) -> int:
        return self._request.memory_mb << 20

    def _load(self, path: Path) -> Program:
        if path not in self._programs:
            is_trusted = self._request.trust_pt2 or path in self._request.trusted_paths
            self._programs[path] = load_program(path, self._scratch, trust_pt2=is_trusted)
        return self._programs[path]

    def _on_runtime(self, path: Path) -> Program:
        """Load the file once more, since it may also be the model that runs on the CPU."""
        if self._elsewhere is None:
            self._elsewhere = load_program(path, self._scratch)
            self._elsewhere.own_runtime = self._request.runtime
        return self._elsewhere

    def _side(self, stage: int) -> Side:
        snapshot = (self._snapshots or self.snapshots())[stage]
        assert snapshot.path is not None
        program = self._load(snapshot.path)
        if self._request.runtime is not None and stage == len(self._snapshots) - 1:
            program = self._on_runtime(snapshot.path)
        return Side(replace(snapshot, **_ports(program)), program, meta.inherited_steps(snapshot.path)[0])

    def _sampler(self, side: Side) -> Sampler:
        path = side.snapshot.path
        if path not in self._samplers:
            self._samplers[path] = Sampler(side.program, self._request.samples, self._pins(), side.steps)
        return self._samplers[path]

    def _pins(self) -> dict[str, Any]:
        """Collect the inputs that one of the models has as constants. The others must be run on those values."""
        paths = (snapshot.path for snapshot in self._snapshots if snapshot.path is not None)
        steps = (step for path in paths for step in describe(meta.inherited_steps(path)[0])["before"])
        return {
            step["input"]: np.reshape(step["value"], step["shape"]) for step in steps if step["step"] == "pin"
        }

    def _cases_of(self, side: Side) -> list[Case]:
        path = side.snapshot.path
        if path not in self._cases:
            sampler = self._sampler(side)
            if (known := self._known_samples(side.snapshot)) is not None:
                sampler.adopt(known)
            if side.program.level == "pte":
                sampler.span(side.program)
            self._cases[path] = sampler.cases(side.program)
        return self._cases[path]

    def _known_samples(self, snapshot: Snapshot) -> saved.Saved | None:
        """Read the samples that the run kept, unless others are asked for, or those of the model's export."""
        if snapshot.record is None:
            return saved.read(snapshot.path)[0] if snapshot.path else None
        kept = [] if self._request.samples.dims else snapshot.record.samples
        cases = [Case(read_sample(each), {}) for each in kept]
        return saved.Saved(cases, made_up=not any(each.is_given for each in kept))

    def _sample_rate(self, side: Side) -> int | None:
        of_run = (read_job(self._request.paths[0]) or {}).get("sample_rate") if side.snapshot.record else None
        return self._request.samples.sample_rate or of_run or stated_rate(side.program)


def _ports(program: Program) -> dict[str, Any]:
    signature = program.signature()
    return {
        "inputs": {port.name: str(port) for port in signature.inputs if not port.optional},
        "outputs": {port.name: str(port) for port in signature.outputs},
    }


def _snapshot(name: str, path: Path, program: Program, by_content: bool) -> Snapshot:
    rows = with_inferred_scopes(program.rows())
    if by_content:
        wanted = {name for row in flatten(rows) for name, text in row.constants.items() if " weight " in text}
        digests = {name: _digest(value) for name, value in program.stored_values() if name in wanted}
        rows = [_with_digests(row, digests.get) for row in rows]
    before, after = describe(meta.inherited_steps(path)[0]).values()
    hosted = frozenset(
        [*(step.get("output", "") for step in before), *(step.get("input", "") for step in after)]
    )
    counts = program.node_count(), program.size()
    return Snapshot(name, program.level, rows, *counts, path, **_ports(program), hosted=hosted)


def _digest(value: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)


def _with_digests(row: Row, digest_of: Callable[[str], int | None]) -> Row:
    """Describe weights by their content. Rows tell them apart by identity, which means nothing between two files."""
    constants = {
        name: text
        if (digest := digest_of(name)) is None
        else f"{text.partition(' weight ')[0]} crc {digest:08x}"
        for name, text in row.constants.items()
    }
    return replace(row, constants=constants, body=[_with_digests(inner, digest_of) for inner in row.body])
