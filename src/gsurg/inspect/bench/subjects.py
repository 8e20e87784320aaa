"""Finds for each model a file that its runtime loads, and inputs that are the same for all."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gsurg.inspect.diff.sketch import as_audio
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples import saved
from gsurg.surgery.samples.playback import on_host
from gsurg.surgery.samples.sample import Sample, misfit
from gsurg.surgery.samples.sampler import Sampler, stated_rate
from gsurg.surgery.samples.waveform import waveform_inputs
from gsurg.surgery.storage import meta
from gsurg.surgery.storage.scratch import Scratch

_SHORTEST_WAVEFORM = 2048
"""Beside other inputs, a shorter one of a fixed length is more likely a speaker's embedding."""


@dataclass(frozen=True)
class Contender:
    path: Path
    file: Path
    """The file that the runtime loads: `path`, or a repaired or converted copy."""
    bytes: int
    sample: Sample
    notes: list[str]
    streaming: dict[str, Any] | None


def prepare(
    paths: Sequence[Path], sampler_for: Callable[[Program, Path], Sampler], scratch: Scratch, rate: int | None
) -> list[Contender]:
    if torch_program := next((path for path in paths if path.suffix.lower() == ".pt2"), None):
        raise InputError(
            f"{torch_program} is a torch program, which is not what ships. "
            f"Convert it first: gsurg apply {torch_program} -o OUT.onnx, or -o OUT.pte."
        )
    programs = [load_program(path, scratch) for path in paths]
    subjects: list[Contender] = []
    for path, program in zip(paths, programs, strict=True):
        notes = []
        if subjects and (feeds := _carried_over(subjects[0].sample.feeds, path, program)) is not None:
            sample = replace(subjects[0].sample, feeds=feeds)
        else:
            sample = _own_sample(path, program, sampler := sampler_for(program, path))
            sample = replace(sample, seconds=sample.seconds or _seconds(path, program, sample.feeds, rate))
            notes += sampler.notes
            if subjects:
                notes.append(f"it takes other inputs than {paths[0]}, and was timed on {sample.label}")
        file = path
        if program.repairs or path.suffix.lower() not in (".onnx", ".pte"):
            file = scratch.path / str(len(subjects)) / "model.onnx"
            file.parent.mkdir()
            program.save(file, external_data=False)
            notes += [f"timed after a repair: {line}" for line in program.repairs]
        names = [port.name for port in program.signature().inputs if port.name in sample.feeds]
        in_order = replace(sample, feeds={name: sample.feeds[name] for name in names})
        subjects.append(Contender(path, file, program.size(), in_order, notes, program.streaming()))
    return subjects


def _own_sample(path: Path, program: Program, sampler: Sampler) -> Sample:
    if (stored := saved.read(path)[0]) is not None:
        sampler.adopt(stored)
    try:
        return sampler.typical(program)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _seconds(path: Path, program: Program, feeds: Arrays, rate: int | None) -> float | None:
    """Find how much audio one run takes in, or else gives out."""
    if not (rate := rate or stated_rate(program)):
        return None
    for layout in waveform_inputs(program.signature().inputs, 1, None):
        if layout.length is None or layout.length >= _SHORTEST_WAVEFORM or len(feeds) == 1:
            return float(feeds[layout.port.name].shape[layout.time_axis] / rate)
    with suppress(RunError):
        outputs = on_host(meta.inherited_steps(path)[0].after, program.session()(feeds))
        waves = (wave for wave in map(as_audio, outputs.values()) if wave is not None)
        return next((wave.shape[-1] / rate for wave in waves), None)
    return None


def _carried_over(feeds: Arrays, path: Path, program: Program) -> Arrays | None:
    """Adapt the first model's feeds to this one: by name, through its host steps, or by position."""
    ports = program.signature().inputs
    if misfit(feeds, ports) is None:
        return feeds
    try:
        stepped = meta.inherited_steps(path)[0].before(feeds)
    except (KeyError, ValueError):  # its steps start from some other model's inputs
        stepped = feeds
    by_position = dict(zip((port.name for port in ports), feeds.values(), strict=False))
    candidates = [stepped, by_position] if len(ports) == len(feeds) else [stepped]
    return next((each for each in candidates if misfit(each, ports) is None), None)
