"""Reads the user's inputs: `.npz`, `.npy` and audio files, folders of them, and dicts of arrays."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.samples import audio
from gsurg.surgery.samples.calibration import input_name
from gsurg.surgery.samples.feeding import Feeder, Given, Taker
from gsurg.surgery.samples.numpy_files import load
from gsurg.surgery.samples.pins import agrees, pinned, read_pins, typed
from gsurg.surgery.samples.sample import Sample, misfit
from gsurg.surgery.samples.settings import SampleSettings

_SUFFIXES = (".npz", ".npy", *audio.SUFFIXES)
# A note that is no warning names this many files, so that a large folder does not flood the terminal.
_FILES_NAMED = 3


def read_samples(settings: SampleSettings, model: Taker, notes: list[str]) -> Given:
    """Read `settings.inputs`, and raise InputError unless each sample fits the model.

    What the user should know is added to `notes`.
    """
    reader = _InputReader(settings, model)
    given, types = reader.read(), {port.name: port.type for port in model.ports}
    for sample in given.samples:
        feeds = sample.feeds
        feeds.update({name: _as_fed(array, types.get(name)) for name, array in feeds.items()})
        if not agrees(feeds, model.pins):
            notes.append(f"{sample.label} has another value for an input that is set, which replaces it")
        feeds.update(pinned(feeds, model.pins, model.ports))
        if problem := misfit(feeds, model.ports):
            raise InputError(f"{sample.label}: {problem}")
    notes += reader.notes()
    if (settings.window or settings.audio_scale) and not any(each.seconds for each in given.samples):
        notes.append("WARNING: --window and --audio-scale are for audio files, and --inputs names none")
    return given


def read_arrays(settings: SampleSettings, ports: Sequence[Port]) -> list[Sample]:
    """Read `settings.inputs`, whether they fit or not. `ports` only name and shape what has no name of its own."""
    known = {name: value for name, value in settings.set.items() if any(port.name == name for port in ports)}
    return _InputReader(settings, Taker(ports, read_pins(known, ports, "--set "))).read().samples


class _InputReader:
    def __init__(self, settings: SampleSettings, model: Taker) -> None:
        self._sources, self._types = settings.inputs, {port.name: port.type for port in model.ports}
        unset = [port for port in model.ports if port.name not in model.pins]
        self._required = [port for port in unset if not port.optional] or unset
        self._feeder = Feeder(settings, model, self._remark)
        self._given = Given()
        self._remarks: dict[str, list[str]] = {}

    def read(self) -> Given:
        for number, source in enumerate(self._sources, 1):
            if isinstance(source, str | os.PathLike):
                self._path(Path(source))
            elif isinstance(source, Mapping):
                label = f"inputs #{number}"
                feeds = {name: self._from_python(label, name, value) for name, value in source.items()}
                self._given.samples.append(Sample(label, feeds))
            else:
                raise InputError(
                    f"inputs are paths or dicts of arrays by name, not a {type(source).__name__}."
                )
        return self._given

    def notes(self) -> list[str]:
        """Return each remark once, with the files that it is about. A warning names them all."""
        notes = []
        for text, files in self._remarks.items():
            shown = files if text.startswith("WARNING") else files[:_FILES_NAMED]
            more = f" and {len(files) - len(shown)} more" if files != shown else ""
            notes.append(text.replace("{}", ", ".join(shown) + more))
        return notes

    def _remark(self, path: Path, text: str) -> None:
        self._remarks.setdefault(text, []).append(str(path))

    def _from_python(self, label: str, name: str, value: Any) -> Any:
        """Convert a value to an array. A plain number or list has no type of its own, and takes the input's."""
        wanted = self._types.get(name, "unknown")
        if isinstance(value, list) and "sequence<" in wanted:
            return value
        try:
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            is_plain = type(value) in (int, float, list, tuple) and array.dtype.kind in "if"
            if is_plain and wanted in np.sctypeDict:
                return typed(array, wanted)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{label}: {name!r} cannot become an array of {wanted}. Give a NumPy array."
            ) from error
        return array

    def _path(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"--inputs {path} does not exist. Check the path.")
        if path.is_dir():
            self._folder(path)
        elif path.suffix.lower() in audio.SUFFIXES:
            self._feeder.feed(path, self._given)
        else:
            self._given.samples.append(Sample(str(path), self._file(path)))

    def _folder(self, folder: Path) -> None:
        entries = sorted(folder.iterdir())
        files = [e for e in entries if e.suffix.lower() in _SUFFIXES and e.name[0] != "." and not e.is_dir()]
        # `--save-inputs` writes a numbered folder for each sample. A link could lead in a circle.
        numbered = [e for e in entries if e.name.isdecimal() and e.is_dir() and not e.is_symlink()]
        used = files or sorted(numbered, key=lambda each: int(each.name))
        skipped = sorted(set(entries) - set(used))
        if not used:
            held = f", only {', '.join(each.name for each in skipped[:_FILES_NAMED])}" if skipped else ""
            raise InputError(
                f"--inputs {folder} holds no .npz, .npy or audio file{held}"
                f"{' and more' if skipped[_FILES_NAMED:] else ''}. Name another folder."
            )
        for entry in skipped:
            self._remark(entry, f"WARNING: skipped {{}}: {_why_skipped(entry)}")
        if self._is_one_sample(files):
            self._given.samples.append(Sample(str(folder), self._by_name(files)))
        else:
            for entry in used:
                self._path(entry)

    def _is_one_sample(self, files: Sequence[Path]) -> bool:
        """Tell whether a folder's files are `INPUT.npy`, one for each input."""
        if any(file.suffix.lower() != ".npy" for file in files):
            return False
        is_named = [input_name(file.stem, self._types) is not None for file in files]
        return any(is_named) if len(self._required) > 1 else len(files) > 1 and all(is_named)

    def _by_name(self, files: Sequence[Path]) -> Arrays:
        sources: dict[str, Path] = {}
        for file in files:
            name = input_name(file.stem, self._types) or file.stem
            if sources.setdefault(name, file) != file:
                raise InputError(f"{sources[name]} and {file} are both for the input {name!r}. Keep one.")
        return {name: load(file) for name, file in sources.items()}

    def _file(self, path: Path) -> Arrays:
        if path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"--inputs {path}: expected one of {', '.join(_SUFFIXES)}, or a folder of them.")
        loaded = load(path)
        if isinstance(loaded, dict):
            return loaded
        if len(self._required) != 1:
            names = ", ".join(f"{port.name}=..." for port in self._required)
            raise InputError(
                f"{path} holds one array, but the model has {len(self._required)} inputs. "
                f"Save them by name: np.savez('inputs.npz', {names})."
            )
        return {self._required[0].name: loaded}


def _why_skipped(entry: Path) -> str:
    if entry.name[0] == ".":
        return "hidden files are not read"
    if entry.is_dir():
        return "a folder inside a folder is not read unless --inputs names it"
    return f"gsurg reads only {', '.join(_SUFFIXES)}"


def _as_fed(array: Any, wanted_type: str | None) -> Any:
    """Give complex numbers a last axis of 2, and restore bfloat16, which `.npy` stores as raw bytes."""
    if isinstance(array, np.ndarray) and array.dtype.kind == "c":
        return np.stack([array.real, array.imag], -1)
    if isinstance(array, np.ndarray) and array.dtype.name == "void16" and wanted_type == "bfloat16":
        return array.view(ml_dtypes.bfloat16)
    return array
