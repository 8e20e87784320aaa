"""What a user takes out of the inspector: a command, or sound files."""

import itertools
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import soundfile

from gsurg.inspect.snapshot import Snapshot
from gsurg.inspect.text import printable


def extract_command(stage: Snapshot, value: str) -> str:
    quote = "'" if '"' in value else '"'
    option = f"{quote}{value}{quote}" if re.search(r"""[,='"\[]|^\s|\s$""", value) else value
    words = (
        "gsurg",
        "apply",
        str(stage.path or "MODEL"),
        "--pass",
        f"extract:outputs={option}",
        "-o",
        "part.onnx",
    )
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    """A control code is pasted as an escape that the shell expands, never as itself."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + printable(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def save_waves(value: str, waves: Sequence[tuple[str, Any]], rate: int) -> list[Path]:
    """Into the working folder, and never over another file."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", value).strip("_-")[-60:] or "value"
    for number in itertools.count(1):
        paths = [
            Path("-".join(filter(None, (stem, str(number) * (number > 1), side))) + ".wav")
            for side, _ in waves
        ]
        if not any(path.exists() for path in paths):
            break
    for path, (_, wave) in zip(paths, waves, strict=True):
        with path.open("xb") as file:
            soundfile.write(file, wave.T, rate, "FLOAT", format="WAV")
    return paths
