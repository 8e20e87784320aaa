"""Reads a recipe, and checks before any work that its values make sense together."""

import graphlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gsurg import catalog, targets
from gsurg.exporters.settings import ExportSettings
from gsurg.recipes import expect, schema, text
from gsurg.recipes.recipe import Export, JobSpec, Recipe, python_file
from gsurg.surgery.errors import suggest
from gsurg.surgery.graph.levels import OUTPUT_LEVELS
from gsurg.surgery.run import route
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.storage import meta, publish

_SOURCES = ("model", "export", "from")


class Reader:
    """Checks what must hold on any machine, and gives `recipe`. `check_files` adds what must hold on this one."""

    def __init__(self, source: Path | text.TomlFile) -> None:
        if isinstance(source, Path):
            source = text.read(source / "gsurg.toml" if source.is_dir() else source)
        self._file = file = source
        values = schema.validate(file)
        self._tables: dict[str, dict[str, Any]] = values.get("jobs", {})
        if not self._tables:
            raise file.error(
                "it has no jobs. Add a table such as [jobs.voc], with a model and an output.", "jobs"
            )
        self._outputs = {name: self._output(name) for name in self._tables}
        jobs = {name: self._job(name) for name in self._tables}
        reports = {kind: values[kind] for kind in schema.REPORTS if kind in values}
        self.recipe = Recipe(file.path, self._in_order(jobs), reports, file.notes)

    def check_files(self, jobs: Sequence[JobSpec], check_pass: Callable[[Any, Path], None]) -> None:
        """Check that the jobs' files exist, seen from the working directory, which must be the recipe's folder.

        `check_pass` checks a pass of the user's own, which means running its file.
        """
        made = [_real(path) for job in self.recipe.jobs.values() for path in job.products]
        for job in jobs:
            at = "jobs", job.name
            files: list[tuple[Path | None, text.Key]]
            files = [(path, ("inputs", index)) for index, path in enumerate(job.inputs)]
            if isinstance(job.source, Export):
                files += [(path, ("export", "inputs", index)) for index, path in enumerate(job.source.inputs)]
                files += [(python_file(job.source.model), ("export", "model"))]
                files += [(python_file(job.source.settings.call), ("export", "call"))]
            else:
                files += [(job.source, ("model",))]
            for path, key in files:
                is_missing = path and not os.path.exists(path)  # noqa: PTH110
                if path and is_missing and not any(map(_real(path).is_relative_to, made)):
                    raise self._file.error(
                        f"{path} does not exist. Paths are relative to the recipe.", *at, *key
                    )
            with self._file.blaming(*at, "output"):
                publish.check_output(job.output, [])
            for index, wanted in enumerate(job.passes):
                if file := python_file(wanted):
                    with self._file.blaming(*at, "passes", index):
                        check_pass(wanted, file)

    def _output(self, name: str) -> Path:
        output: Path | None = self._tables[name].get("output")
        if output is None:
            message = f'the job {name!r} has no output. Add one, as in output = "dist/{name}.onnx".'
        elif output.suffix.lower() not in OUTPUT_LEVELS:
            message = f"the suffix of {output} picks the format. Use {' or '.join(OUTPUT_LEVELS)}."
        else:
            return output
        raise self._file.error(message, "jobs", name, "output")

    def _job(self, name: str) -> JobSpec:
        table, output, at = self._tables[name], self._outputs[name], ("jobs", name)
        settings = RunSettings.of(table)
        if "target" in table:
            with self._file.blaming(*at, "target"):
                targets.check_output(table["target"], output)
        with self._file.blaming(*at, "run"):
            settings.runs_on(table.get("target"))
        # The checks are reported in the order in which they are written.
        expected = {key: table["expect"][key] for key in self._file.values["jobs"][name].get("expect", ())}
        expect.check_table(expected, self._file, (*at, "expect"), output, verify=settings.verify)
        job = JobSpec(
            name, self._source(name), output, table.get("passes", []), settings, table.get("target"), expected
        )
        self._check_passes(job)
        return job

    def _source(self, name: str) -> Path | Export:
        table, at = self._tables[name], ("jobs", name)
        given = [key for key in _SOURCES if key in table]
        if len(given) != 1:
            found = f"has {' and '.join(given)}" if given else "does not say where its model comes from"
            raise self._file.error(
                f"the job {name!r} {found}. Give one of model, export and from.", *at, *given[1:2]
            )
        if "export" in table:
            return self._export(table["export"], self._outputs[name], (*at, "export"))
        if "model" in table:
            return Path(table["model"])
        if (other := table["from"]) not in self._outputs:
            raise self._file.error(f"there is no job {other!r}. {suggest(other, self._outputs)}", *at, "from")
        return self._outputs[other]

    def _export(self, table: dict[str, Any], output: Path, at: text.Key) -> Export:
        error = self._file.error
        if ":" not in table.get("model", ""):
            raise error(
                'export needs a model: "file.py:NAME", "package.module:NAME" or "hf:REPO".', *at, "model"
            )
        if any("=" in str(each) and str(each).endswith("]") for each in table.get("inputs", ())):
            raise error("inputs names files of samples. Shapes go under input, without the s.", *at, "inputs")
        if ("opset" in table or table.get("exporter") == "legacy") and output.suffix.lower() != ".onnx":
            raise error(
                f"opset and exporter are for ONNX, and the output is {output}. Leave them out.", *at, "opset"
            )
        # Each value is checked alone first, so that an error gets that value's line.
        given = table | {"specs": table.get("input")}
        parts: list[tuple[text.Key, dict[str, Any]]] = [
            ((key,), {key: value}) for key, value in table.items()
        ]
        parts += [(("input", index), {"specs": spec}) for index, spec in enumerate(table.get("input", ()))]
        for key, part in [*parts, ((), given)]:
            with self._file.blaming(*at, *key):
                ExportSettings.of(part).check(None)
        return Export(
            table["model"], ExportSettings.of(given), table.get("inputs", ()), table.get("dims", {})
        )

    def _check_passes(self, job: JobSpec) -> None:
        """Check the options of all but the user's own passes, and that the passes lead to the output's format."""
        at, calls = ("jobs", job.name), []
        for index, wanted in enumerate(job.passes):
            if python_file(wanted):
                continue
            table = wanted if isinstance(wanted, dict) else {}
            for key, value in table.items():
                with self._file.blaming(*at, "passes", index, key):
                    catalog.resolve({"name": table["name"], key: value})
            with self._file.blaming(*at, "passes", index):
                calls.append(catalog.resolve(wanted))
        if isinstance(job.source, Export):
            suffix = ".onnx" if job.source.settings.exporter == "legacy" else ".pt2"
        else:
            suffix = job.source.suffix.lower()
        with self._file.blaming(*at, "passes" if calls else "output"):
            route.plan(calls, OUTPUT_LEVELS.get(suffix, "onnx"), job.output, catalog.conversions())

    def _in_order(self, jobs: dict[str, JobSpec]) -> dict[str, JobSpec]:
        """Sort the jobs so that each follows those whose output it reads, and otherwise as they are written."""
        folder, writers = self._file.path.parent, dict[Path, str]()
        for job in jobs.values():
            written = {
                "output": meta.meta_path(job.output),
                "run_dir": job.run_dir,
                "save_inputs": job.settings.save_inputs,
            }
            for key, path in written.items():
                if path and (other := writers.setdefault(_real(folder / path), job.name)) != job.name:
                    raise self._file.error(
                        f"the job {other!r} has the same {key}. Choose another.", "jobs", job.name, key
                    )

        def needs(job: JobSpec) -> list[str]:
            own = job.source.inputs if isinstance(job.source, Export) else [job.source]
            named = (
                file
                for each in job.passes
                if catalog.is_builtin(each)
                for file in catalog.resolve(each).files
            )
            reads = [_real(folder / path) for path in (*own, *job.settings.samples.files, *named)]
            made = ((name, _real(folder / path)) for name, each in jobs.items() for path in each.products)
            return [name for name, path in made if any(each.is_relative_to(path) for each in reads)]

        graph = {name: needs(job) for name, job in jobs.items()}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            first, *others = dict.fromkeys(error.args[1])
            problem = f"and {others[0]!r} wait for each other" if others else "would replace its own input"
            raise self._file.error(
                f"the job {first!r} {problem}. Change an output.", "jobs", first, "output"
            ) from None
        ordered: dict[str, JobSpec] = {}

        def add(name: str) -> None:
            for each in graph[name] if name not in ordered else ():
                add(each)
            ordered[name] = replace(jobs[name], needs=graph[name])

        for name in jobs:
            add(name)
        return ordered


def _real(path: Path) -> Path:
    """Resolve a path, without the error that `Path.resolve` raises for a loop of links."""
    return Path(os.path.realpath(path))
