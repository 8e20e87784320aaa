"""What the user says about the samples that a model is run on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gsurg.surgery.graph.dims import Range, parse_ranges
from gsurg.surgery.settings import SettingsGroup, setting


@dataclass(frozen=True)
class SampleSettings(SettingsGroup):
    """Every command that runs a model takes these. `inputs` holds paths, and dicts of arrays from Python."""

    inputs: Sequence[Any] = setting(
        "--inputs",
        Path,
        "A .npz, .npy or audio file, or a folder of them; repeats. Made-up samples are added to these.",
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
