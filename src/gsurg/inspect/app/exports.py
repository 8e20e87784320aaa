"""Exports a value from the inspector: as the command that cuts the model there, or as wav files."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import soundfile

from gsurg.inspect.snapshot import Snapshot
from gsurg.inspect.text import printable
from gsurg.surgery.run.spelling import quote
from gsurg.surgery.shell import quoted


def extract_command(stage: Snapshot, value: str) -> str:
    model = str(stage.path or "MODEL")
    words = "gsurg", "apply", model, "--pass", f"extract:outputs={quote(value)}", "-o", "part.onnx"
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    """Quote a word for the shell. A control code becomes an escape, so that it is never pasted as itself."""
    if word.isprintable():
        return quoted(word)
    return "$'" + printable(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def save_waves(value: str, waves: Sequence[tuple[str, Any]], rate: int) -> list[Path]:
    """Write a wav file for each side into the working folder, under names that are free."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", value).strip("_-")[-60:] or "value"
    for number in itertools.count(1):
        numbered = stem if number == 1 else f"{stem}-{number}"
        paths = [Path(f"{numbered}-{side}.wav" if side else f"{numbered}.wav") for side, _ in waves]
        if not any(path.exists() for path in paths):
            break
    for path, (_, wave) in zip(paths, waves, strict=True):
        with path.open("xb") as file:
            soundfile.write(file, wave.T, rate, "FLOAT", format="WAV")
    return paths
