"""Reads a recipe, and checks all of it before any work."""

import graphlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gsurg import catalog, targets
from gsurg.catalog.builtin import PASSES
from gsurg.exporters.request import Request
from gsurg.recipes import expect, text
from gsurg.recipes.fields import Table
from gsurg.recipes.recipe import VERSION, Export, JobSpec, Recipe
from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.dims import Range, parse_ranges
from gsurg.surgery.graph.levels import OUTPUT_LEVELS
from gsurg.surgery.run import route
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.settings import Setting
from gsurg.surgery.storage import meta, publish

REPORTS = ("report", "junit", "markdown")
_SOURCES = ("model", "export", "from")
_JOB_KEYS = (*_SOURCES, "passes", "output", "target", "expect", *RunSettings.declared())
_REQUEST = {
    "module": str,
    "call": str,
    "kv_cache": bool,
    "dtype": str,
    "opset": int,
    "exporter": str,
    "trust_remote_code": bool,
}
_IN_FILE = re.compile(r"(.+?\.py)(:.*)?", re.DOTALL)
_BUILTIN = {declaration.name for declaration in PASSES}


class Reader:
    """`recipe` holds for any machine. `check_files` adds what must hold where the jobs are to run."""

    def __init__(self, path: Path) -> None:
        document = text.read(path / "gsurg.toml" if path.is_dir() else path)
        self._folder = document.path.parent
        top = Table(document, (), document.values)
        if (version := top.get("version", int, VERSION)) > VERSION:
            raise top.error(
                f"this recipe has version {version}, for a newer gsurg. Upgrade gsurg.", "version"
            )
        if version < 1:
            raise top.error(f"there is no version {version}. Write version = {VERSION}.", "version")
        top.only(("jobs", "version", *REPORTS), "a recipe")
        self._jobs = top.table("jobs")
        if not self._jobs.values:
            raise top.error(
                "it has no jobs. Add a table such as [jobs.voc], with a model and an output.", "jobs"
            )
        self._outputs = {name: self._output(name) for name in self._jobs.values}
        jobs = {name: self._job(name) for name in self._jobs.values}
        reports = {kind: found for kind in REPORTS if (found := top.path(kind))}
        self.recipe = Recipe(document.path, self._in_order(jobs), reports, document.notes)

    def check_files(self, jobs: Sequence[JobSpec], vet: Callable[[Any, Path], None]) -> None:
        """In the recipe's folder. `vet` checks a pass of the user's own, which means running its file."""
        made = [path for job in self.recipe.jobs.values() for path in (job.output, job.saved_inputs) if path]
        for job in jobs:
            table = self._jobs.table(job.name)
            files: list[tuple[Path | None, text.Key]]
            files = [(path, ("inputs", index)) for index, path in enumerate(job.inputs)]
            if isinstance(job.source, Export):
                files += [(path, ("export", "inputs", index)) for index, path in enumerate(job.source.inputs)]
                files += [(python_file(job.source.model), ("export", "model"))]
                files += [(python_file(job.source.request.call), ("export", "call"))]
            else:
                files += [(job.source, ("model",))]
            for path, key in files:
                if path and not os.path.exists(path) and not any(_within(path, each) for each in made):  # noqa: PTH110
                    raise table.error(f"{path} does not exist. Paths are relative to the recipe.", *key)
            with table.blaming("output"):
                publish.check_output(job.output, [])
            for index, wanted in enumerate(job.passes):
                if file := python_file(_name_of(wanted)):
                    with table.blaming("passes", index):
                        vet(wanted, file)

    def _output(self, name: str) -> Path:
        table = self._jobs.table(name)
        table.only(_JOB_KEYS, f"the job {name!r}")
        if (output := table.path("output")) is None:
            raise table.error(f'the job {name!r} has no output. Add one, as in output = "dist/{name}.onnx".')
        if output.suffix.lower() not in OUTPUT_LEVELS:
            suffixes = " or ".join(OUTPUT_LEVELS)
            raise table.error(f"the suffix of {output} picks the format. Use {suffixes}.", "output")
        return output

    def _job(self, name: str) -> JobSpec:
        table, output = self._jobs.table(name), self._outputs[name]
        declared = RunSettings.declared()
        settings = RunSettings.of(
            {key: _setting(table, key, declared[key]) for key in declared if key in table.values}
        )
        if (target := table.get("target", str)) is not None:
            with table.blaming("target"):
                targets.check_output(target, output)
        expected = expect.read(table.table("expect"), output, verify=settings.verify)
        job = JobSpec(name, self._source(table, name), output, _passes(table), settings, target, expected)
        _check_route(table, job)
        return job

    def _source(self, table: Table, name: str) -> Path | Export:
        given = [key for key in _SOURCES if key in table.values]
        if len(given) != 1:
            found = f"has {' and '.join(given)}" if given else "does not say where its model comes from"
            raise table.error(f"the job {name!r} {found}. Give one of model, export and from.", *given[1:2])
        if given == ["export"]:
            return _export(table.table("export"), self._outputs[name])
        if given == ["model"]:
            return table.as_path(table.get("model", str), "model")
        if (other := table.get("from", str)) not in self._outputs:
            raise table.error(f"there is no job {other!r}. {suggest(other, self._outputs)}", "from")
        return self._outputs[other]

    def _in_order(self, jobs: dict[str, JobSpec]) -> dict[str, JobSpec]:
        """As written, but for a job that reads what a later one writes."""
        writers: dict[Path, str] = {}
        for job in jobs.values():
            written = {
                "output": meta.meta_path(job.output),
                "run_dir": job.run_dir,
                "save_inputs": job.saved_inputs,
            }
            for key, path in written.items():
                if path and (other := writers.setdefault(self._full(path), job.name)) != job.name:
                    raise self._jobs.error(
                        f"the job {other!r} has the same {key}. Choose another.", job.name, key
                    )

        def needs(job: JobSpec) -> list[str]:
            own = job.source.inputs if isinstance(job.source, Export) else [job.source]
            reads = [self._full(path) for path in (*own, *job.inputs)]
            made = (
                (n, path) for n, each in jobs.items() for path in (each.output, each.saved_inputs) if path
            )
            return [
                name for name, path in made if any(each.is_relative_to(self._full(path)) for each in reads)
            ]

        graph = {name: needs(job) for name, job in jobs.items()}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            names = list(dict.fromkeys(error.args[1]))
            problem = (
                "would replace its own input" if len(names) == 1 else f"and {names[1]!r} wait for each other"
            )
            raise self._jobs.error(
                f"the job {names[0]!r} {problem}. Change an output.", names[0], "output"
            ) from None
        ordered: dict[str, JobSpec] = {}

        def add(name: str) -> None:
            for each in graph[name] if name not in ordered else ():
                add(each)
            ordered[name] = replace(jobs[name], needs=graph[name])

        for name in jobs:
            add(name)
        return ordered

    def _full(self, path: Path) -> Path:
        return Path(os.path.realpath(self._folder / path))


def python_file(reference: Any) -> Path | None:
    """The file in `file.py:NAME`."""
    match = _IN_FILE.fullmatch(reference) if isinstance(reference, str) else None
    return Path(match[1]) if match and reference.partition(":")[0] not in _BUILTIN else None


def is_builtin(wanted: Any) -> bool:
    return _name_of(wanted).partition(":")[0].strip() in _BUILTIN


def _name_of(wanted: Any) -> Any:
    return wanted["name"] if isinstance(wanted, dict) else wanted


def _within(path: Path, made: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(made))


def _reference(table: Table, reference: str, *key: str | int) -> str:
    """With its file, if it names one, spelled as this system needs."""
    match = _IN_FILE.fullmatch(reference) if python_file(reference) else None
    return f"{table.as_path(match[1], *key)}{match[2] or ''}" if match else reference


def _passes(table: Table) -> list[str | dict[str, Any]]:
    passes: list[str | dict[str, Any]] = []
    for index, wanted in enumerate(table.items("passes")):
        name = wanted.get("name") if isinstance(wanted, dict) else wanted
        if not isinstance(name, str):
            raise table.error(
                'a pass is "NAME:key=value" or { name = "NAME", key = value }.', "passes", index
            )
        if isinstance(wanted, dict) and ":" in name and not python_file(name):
            raise table.error(f"give the options of {name!r} as keys of its table.", "passes", index)
        name = _reference(table, name, "passes", index)
        passes.append(wanted | {"name": name} if isinstance(wanted, dict) else name)
        if not python_file(name):
            for key, value in wanted.items() if isinstance(wanted, dict) else ():
                with table.blaming("passes", index, key):
                    catalog.resolve({"name": name, key: value})
            with table.blaming("passes", index):
                catalog.resolve(wanted)
    return passes


def _check_route(table: Table, job: JobSpec) -> None:
    if isinstance(job.source, Export):
        suffix = ".onnx" if job.source.request.exporter == "legacy" else ".pt2"
    else:
        suffix = job.source.suffix.lower()
    calls = [catalog.resolve(each) for each in job.passes if not python_file(_name_of(each))]
    with table.blaming("passes" if calls else "output"):
        route.plan(calls, OUTPUT_LEVELS.get(suffix, "onnx"), job.output, catalog.conversions())


def _setting(table: Table, key: str, setting: Setting) -> Any:
    if key == "dims":
        return _dims(table)
    if setting.kind is Path:
        return table.paths(key) if setting.repeats else table.path(key)
    value: Any = table.texts(key) if setting.repeats else table.get(key, setting.kind)
    if setting.minimum is not None and value < setting.minimum:
        raise table.error(f"{key} must be above {setting.minimum - 1}.", key)
    return value


def _dims(table: Table) -> dict[str, Range]:
    """From `{ T = 100, B = "1..4", S = [1, 8] }`, or from a list as for `--dim`."""
    named = table.values.get("dims")
    wanted = named if isinstance(named, dict) else table.texts("dims")
    try:
        return parse_ranges(wanted)
    except InputError as error:
        raise table.error(
            f"dims holds what is no size or range: {str(error).removeprefix('--dim ')}", "dims"
        ) from None


def _export(table: Table, output: Path) -> Export:
    table.only(("model", "input", "inputs", "dims", "output_names", *_REQUEST), "export")
    if ":" not in (model := table.get("model", str, "")):
        raise table.error(
            'export needs a model: "file.py:NAME", "package.module:NAME" or "hf:REPO".', "model"
        )
    if any("=" in each and each.endswith("]") for each in table.texts("inputs")):
        raise table.error("inputs names files of samples. Shapes go under input, without the s.", "inputs")
    given = {key: table.get(key, kind) for key, kind in _REQUEST.items() if key in table.values}
    if "call" in given:
        given["call"] = _reference(table, given["call"], "call")
    if ("opset" in given or given.get("exporter") == "legacy") and output.suffix.lower() != ".onnx":
        raise table.error(
            f"opset and exporter are for ONNX, and the output is {output}. Leave them out.", "opset"
        )
    request = Request(table.texts("input"), output_names=table.texts("output_names"), **given)
    parts: list[tuple[text.Key, Request]]
    parts = [(("input", index), Request([spec])) for index, spec in enumerate(request.specs)]
    parts += [((key,), Request(**{key: value})) for key, value in given.items()]
    for key, part in [*parts, ((), request)]:
        with table.blaming(*key):
            part.check(None)
    return Export(_reference(table, model, "model"), request, table.paths("inputs"), _dims(table))
