"""Reads the user's inputs: `.npz`, `.npy` and audio files, folders of them, and dicts of arrays."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError, brief
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.samples import audio
from gsurg.surgery.samples.sample import Sample, misfit
from gsurg.surgery.samples.settings import SampleSettings

_SUFFIXES = (".npz", ".npy", *audio.SUFFIXES)


def read_samples(
    settings: SampleSettings, ports: Sequence[Port], stated_rate: int | None, notes: list[str]
) -> list[Sample]:
    """Read `settings.inputs` for a model whose metadata gives `stated_rate`. Warnings are added to `notes`."""
    samples = read_arrays(settings, ports, stated_rate)
    for sample in samples:
        sample.feeds.update({name: _as_pairs(array) for name, array in sample.feeds.items()})
        if problem := misfit(sample.feeds, ports):
            raise InputError(f"{sample.label}: {problem}")
    return samples


def read_arrays(
    settings: SampleSettings, ports: Sequence[Port], stated_rate: int | None = None
) -> list[Sample]:
    """As they are, whether they fit or not. `ports` only name and shape what has no name of its own."""
    samples: list[Sample] = []
    reading = audio.Reading(settings.sample_rate or stated_rate, settings.channel)
    for number, source in enumerate(settings.inputs, 1):
        if isinstance(source, str | os.PathLike):
            samples += _read_path(Path(source), ports, reading)
        elif isinstance(source, Mapping):
            feeds = {name: v if isinstance(v, list) else np.asarray(v) for name, v in source.items()}
            samples.append(Sample(f"inputs #{number}", feeds))
        else:
            raise InputError(f"inputs are paths or dicts of arrays by name, not a {type(source).__name__}.")
    return samples


def _as_pairs(array: Any) -> Any:
    """A model takes complex numbers as a last axis of 2."""
    return (
        np.stack([array.real, array.imag], -1)
        if isinstance(array, np.ndarray) and array.dtype.kind == "c"
        else array
    )


def _read_path(path: Path, ports: Sequence[Port], reading: audio.Reading) -> Iterator[Sample]:
    if not path.exists():
        raise InputError(f"--inputs {path} does not exist. Check the path.")
    files = [path]
    if path.is_dir():
        files = sorted(f for f in path.iterdir() if f.suffix.lower() in _SUFFIXES and f.name[0] != ".")
        numbered = sorted(each for each in path.iterdir() if each.name.isdecimal() and not each.is_symlink())
        if not files and numbered:  # as --save-inputs writes them
            yield from (sample for each in numbered for sample in _read_path(each, ports, reading))
            return
        if not files:
            raise InputError(f"--inputs {path} holds no .npz, .npy or audio file. Name another folder.")
        names = {port.name for port in ports}
        if len(files) > 1 and all(file.suffix == ".npy" and file.stem in names for file in files):
            yield Sample(str(path), {file.stem: _load(file) for file in files})
            return
    for file in files:
        yield Sample(str(file), _read_file(file, ports, reading))


def _read_file(path: Path, ports: Sequence[Port], reading: audio.Reading) -> Arrays:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"--inputs {path}: expected a .npz, .npy or audio file, or a folder of them.")
    loaded = None if suffix in audio.SUFFIXES else _load(path)
    if isinstance(loaded, dict):
        return loaded
    required = [port for port in ports if not port.optional]
    if len(required) != 1:
        names = ", ".join(f"{port.name}=..." for port in required)
        raise InputError(
            f"{path} holds one array, but the model has {len(required)} inputs. "
            f"Save them by name: np.savez('inputs.npz', {names})."
        )
    return {required[0].name: audio.read(path, required[0], reading) if loaded is None else loaded}


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return (
                _native(loaded) if isinstance(loaded, np.ndarray) else {n: _native(loaded[n]) for n in loaded}
            )
    except Exception as error:
        cause = "it is damaged, or holds Python objects" if "pickle" in str(error) else brief(error)
        raise InputError(f"{path} cannot be read as NumPy arrays: {cause}. Save it again.") from error


def _native(array: Any) -> Any:
    return array.astype(array.dtype.newbyteorder("="), copy=False)
