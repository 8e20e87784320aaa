"""Reads the model, reduces it, and writes the result."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gsurg.reducer.candidate import Candidate, inputs_path
from gsurg.reducer.faults import Fault
from gsurg.reducer.search import Search
from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.lineage import flatten
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.onnx import OnnxProgram
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.storage.scratch import Scratch

_MOST_SAMPLES = 8
"""The most samples on which the fault is looked for. Each that does not show it costs a test of the whole model."""


def reduce(
    model: Path, output: Path, settings: SampleSettings, fault: Fault, working: Callable[[str], None]
) -> dict[str, Any]:
    """Return what `--json` prints. If it is interrupted, the smallest model so far is written all the same."""
    with Scratch() as scratch:
        program = _load(model, output, scratch)
        _check_output(output, [*program.files, *settings.files])
        output.parent.mkdir(parents=True, exist_ok=True)
        working("testing the whole model")
        start = fault.find_in([Candidate(program, feeds) for feeds in _samples(program, settings)])

        def fails(candidate: Candidate) -> bool:
            working(f"test {fault.calls + 1}: {len(candidate.nodes):,} of {len(search.best.nodes):,} nodes")
            return fault.shows_in(candidate)

        search = Search(start, fails)
        try:
            search.run()
        finally:
            _write(search.best, output)
        small = search.best.program
        return {
            "ok": True,
            "model": str(model),
            "output": str(output),
            "inputs": str(inputs_path(output)),
            "nodes": {"before": program.node_count(), "after": small.node_count()},
            "bytes": {"before": program.size(), "after": small.size()},
            "calls": fault.calls,
            "symptom": fault.symptom,
            "left": [
                {"node": row.name, "op": row.op}
                for row in flatten(small.rows())
                if row.op not in ("Constant", "output")
            ],
            "notes": program.repairs,
        }


def _load(model: Path, output: Path, scratch: Scratch) -> OnnxProgram:
    if model.suffix.lower() in (".pt2", ".pte"):
        raise InputError(
            f"reduce works on ONNX. Convert {model} first, with `gsurg apply ... -o model.onnx`."
        )
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise InputError(f"-o {output} must name an .onnx file.")
    return OnnxProgram.from_file(model, scratch, alone=True)


def _check_output(output: Path, sources: Sequence[Any]) -> None:
    """Raise InputError if writing would replace a file that the model or its inputs were read from."""
    files = [Path(each) for each in sources if isinstance(each, str | Path)]
    for written in (output, inputs_path(output)):
        if written.exists() and any(each.exists() and written.samefile(each) for each in files):
            raise InputError(f"-o {output} would replace {written}, which reduce reads. Choose another name.")


def _samples(program: OnnxProgram, settings: SampleSettings) -> list[Arrays]:
    sampler = Sampler(program, settings)
    if not (feeds := sampler.given_feeds(program)):
        try:
            cases = sampler.cases(program)
        except InputError:  # the fault may be that the model does not run
            cases = sampler.invent(program, dict)
        feeds = [case.sample.feeds for case in cases if case.sample.decides]
    return feeds[:_MOST_SAMPLES]


def _write(candidate: Candidate, output: Path) -> None:
    with Scratch(output.parent) as staging:
        for path in candidate.save(staging.path / output.name):
            path.replace(output.with_name(path.name))
