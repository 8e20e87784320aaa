"""What the user says about the samples that a model is run on."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.dims import Range, parse_ranges, spell_ranges
from gsurg.surgery.settings import SettingsGroup, files_among, setting


def _pairs(flag: str, form: str, given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    pairs: dict[str, Any] = {}
    for text in given:
        name, _, value = (part.strip() for part in str(text).partition("="))
        if not (name and value):
            raise InputError(f"{flag} {text}: expected {form}.")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{flag} {name} is given twice. Keep one.")
    return pairs


def _window(given: Any) -> tuple[int, int]:
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    if not (found := re.fullmatch(r"\s*([1-9][0-9]{0,8})\s*(?:,\s*([1-9][0-9]{0,8})\s*)?", text)):
        raise InputError(f"--window {text}: expected SIZE or SIZE,HOP in samples, such as 576,512.")
    size, hop = int(found[1]), int(found[2] or found[1])
    if hop > size:
        raise InputError(
            f"--window {text}: a hop longer than the window would skip audio. Write the size first."
        )
    return size, hop


def _scale(given: Any) -> float:
    if not isinstance(given, int | float) or not 0 < given < math.inf:
        raise InputError(f"--audio-scale {given}: expected a number above 0, such as 32768.")
    return float(given)


def _plain(value: Any) -> Any:
    """Turn what Python may give, such as an array or a path, into what JSON and TOML can hold."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@dataclass(frozen=True)
class SampleSettings(SettingsGroup):
    """Every command that runs a model takes these. `inputs` holds paths, and dicts of arrays from Python."""

    inputs: Sequence[Any] = setting(
        "--inputs",
        Path,
        "A .npz, .npy or audio file, or a folder of them; repeats. They decide lossy budgets.",
        repeats=True,
    )
    dims: Mapping[str, Range] = setting(
        "--dim",
        str,
        "A size or range for made-up inputs, and the range that torch and ExecuTorch plan for; repeats.",
        metavar="NAME=N|LOW..HIGH",
        repeats=True,
        parse=parse_ranges,
    )
    sample_rate: int | None = setting(
        "--sample-rate", int, "The rate that the model takes, for audio inputs.", metavar="HZ", minimum=1
    )
    channel: int | None = setting(
        "--channel", int, "The channel to take from audio inputs.  [default: mix down]"
    )
    audio_scale: float | None = setting(
        "--audio-scale",
        float,
        "Multiply audio by this, as by 32768 for the range of int16.",
        metavar="N",
        parse=_scale,
    )
    window: tuple[int, int] | None = setting(
        "--window",
        str,
        "Cut audio into windows, which are steps of one run if the model has state.",
        metavar="SIZE[,HOP]",
        parse=_window,
    )
    set: Mapping[str, Any] = setting(
        "--set",
        str,
        "An input's value in every sample: a number, a list or a .npy file; repeats.",
        metavar="NAME=VALUE",
        repeats=True,
        parse=partial(_pairs, "--set", "NAME=VALUE, such as sr=16000"),
    )
    state: Mapping[str, str] = setting(
        "--state",
        str,
        "An output that is fed back on the next step; repeats. Plain cases are found unaided.",
        metavar="OUTPUT=INPUT",
        repeats=True,
        parse=partial(_pairs, "--state", "OUTPUT=INPUT, such as stateN=state"),
    )

    def as_recipe(self) -> dict[str, Any]:
        """Give those that are set, as a recipe's keys. Inputs are left out unless all of them are files."""
        are_files = all(isinstance(each, str | os.PathLike) for each in self.inputs)
        keys = {key: getattr(self, key) for key in self.declared()} | {
            "inputs": [Path(each).as_posix() for each in self.inputs] if are_files else [],
            "dims": spell_ranges(self.dims),
            "window": self.window and list(self.window),
            "set": {name: _plain(value) for name, value in self.set.items()},
        }
        return {key: _plain(value) for key, value in keys.items() if value not in (None, [], {})}

    @property
    def files(self) -> list[Any]:
        """All that the samples are read from."""
        return [*self.inputs, *files_among(self.set.values())]
