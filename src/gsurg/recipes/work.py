"""Carries out one job of a recipe: its export, its passes and its expectations. This runs in the job's process."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gsurg import catalog
from gsurg._api import make_job
from gsurg.exporters.run import run as run_export
from gsurg.recipes import expect
from gsurg.recipes.cache import Cache
from gsurg.recipes.checkpoints import StageCache
from gsurg.recipes.outcome import Outcome
from gsurg.recipes.products import source_digests
from gsurg.recipes.recipe import Export, JobSpec
from gsurg.recipes.watch import Watch
from gsurg.surgery.errors import CheckError
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run import runner
from gsurg.surgery.run.protocol import Call
from gsurg.surgery.run.report import Listener, Stage
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.run.state import RunState
from gsurg.surgery.storage.scratch import Scratch


class JobRun:
    def __init__(self, spec: JobSpec, cache: Cache, listener: Listener, outcome: Outcome) -> None:
        self._spec, self._cache, self._listener, self._outcome = spec, cache, listener, outcome
        self._watch = Watch([spec.run_dir])
        self._code: dict[int, Any] = {}
        self._read_by_passes: set[str] = set()
        self._reads: dict[str, str] = {}
        self._calls = [self._call(wanted) for wanted in spec.passes]

    def run(self) -> dict[str, str]:
        """Fill in the outcome, and return a digest of all that the job read beyond its recipe. Raises Error."""
        spec, cache = self._spec, self._cache
        model, settings, label, notes, opset = spec.source, spec.settings, None, list[str](), None
        with Scratch() as scratch:
            if isinstance(model, Export):
                export, label, opset = model, model.model, model.settings.opset
                if not (export.inputs or any(call.declaration.new_inputs for call in self._calls)):
                    # The export saves these samples beside its graph, with the module's own outputs.
                    export = replace(export, inputs=spec.inputs)
                    settings = replace(settings, samples=replace(settings.samples, inputs=()))
                model, notes = self._export(export, scratch.path / "export")
            basis = [
                label or model,
                notes,
                source_digests(model, cache),
                [cache.digest(path) for path in settings.samples.files],
                [asdict(settings.samples), settings.verify, settings.trust_pt2, spec.target],
            ]
            stages = StageCache(cache, scratch, basis, self._code, self._read_by_passes)
            job = make_job(model, self._calls, spec.output, settings, spec.target, opset)
            job = replace(job, checkpoints=stages, accept=self._accept, label=label, notes=notes)
            self._outcome.report = runner.run(job, self._listener)[1].to_json()
            data = [*map(str, stages.data_files)] if isinstance(spec.source, Path) else []
        return self._reads | {name: cache.digest(name) for name in (*self._read_by_passes, *data)}

    def _call(self, wanted: Any) -> Call:
        """Look up a pass. For the user's own, or one that names a file, record what it reads, from its loading on."""
        if catalog.is_builtin(wanted) and not (call := catalog.resolve(wanted)).files:
            return call
        with self._watch.reading(files := set[str]()):
            call = catalog.resolve(wanted)

        def watched(function: Callable[..., Any]) -> Callable[..., Any]:
            def run(*arguments: Any, **options: Any) -> Any:
                self._read_by_passes |= files
                with self._watch.reading(self._read_by_passes):
                    return function(*arguments, **options)

            return run

        levels = {level: watched(call.implementation(level)) for level in call.declaration.levels}
        call = replace(call, declaration=replace(call.declaration, levels=levels))
        self._code[id(call)] = digests = {file: self._cache.digest(file) for file in sorted(files)}
        self._reads |= digests
        return call

    def _export(self, export: Export, folder: Path) -> tuple[Path, list[str]]:
        """Export into `folder`, or copy from the cache. Return the raw graph's path and the export's notes."""
        started, cache = time.perf_counter(), self._cache
        is_legacy = export.settings.exporter == "legacy"
        # A torch program leaves every pass open. The opset matters only when it is converted.
        export = export if is_legacy else replace(export, settings=replace(export.settings, opset=None))
        raw = folder / ("raw.onnx" if is_legacy else "raw.pt2")
        samples = replace(self._spec.settings.samples, inputs=export.inputs, dims=export.dims)
        settings = RunSettings(samples, self._spec.settings.verify, run_dir=self._spec.run_dir)
        key = cache.key(asdict(export), source_digests(export, cache), asdict(samples), settings.verify)
        entry = cache.find(key)
        if is_cached := bool(entry and entry.copy_to(folder)):
            assert entry is not None
            facts, reads = entry.facts, entry.reads
        else:
            job = make_job(export.model, [], raw, settings, opset=export.settings.opset)
            with self._watch.reading(files := set[str]()):
                stages = run_export(export.settings, job, _Quiet(self._listener))[1].stages
            facts = {"notes": stages[0].notes, "nodes": stages[-1].nodes, "bytes": stages[-1].bytes}
            reads = {file: cache.digest(file) for file in files}
            cache.store(key, {file.name: file for file in folder.iterdir() if file.is_file()}, facts, reads)
        self._reads |= reads
        row = Stage(
            "export",
            "loaded",
            "aten",
            nodes=facts["nodes"],
            bytes=facts["bytes"],
            figures={"cached": is_cached},
        )
        self._listener.finished(replace(row, seconds=time.perf_counter() - started))
        return raw, facts["notes"]

    def _accept(self, state: RunState, written: Program, stage: Stage) -> None:
        outcome, wanted = self._outcome, self._spec.expect
        lossy = [
            call.name
            for call in self._calls
            if call.declaration.promise == "budget" or "min_snr" in call.given
        ]
        outcome.bytes, outcome.nodes = stage.bytes, stage.nodes
        outcome.numerics = expect.measure(state.stages, lossy)
        outcome.checks = expect.test(wanted, written, stage.bytes or 0, outcome.numerics)
        if "target" in wanted:
            outcome.checks.append(
                expect.test_target(wanted["target"], written, verified=bool(state.verifier))
            )
        stage.figures["expect"] = [asdict(check) for check in outcome.checks]
        if failed := [check for check in outcome.checks if check.status == "failed"]:
            lines = "".join(f"\n  {check.name}: {check.message}" for check in failed)
            raise CheckError(f"the result is not as expected, and was not written.{lines}")


class _Quiet:
    """A listener that hides an export's stages, so that the export can show as one row."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def working(self, text: str) -> None:
        self._listener.working(text)

    def finished(self, stage: Stage) -> None:
        pass
