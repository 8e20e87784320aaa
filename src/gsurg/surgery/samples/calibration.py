"""The folder that `--save-inputs` writes: samples as `.npy` files, which NPU toolchains take for calibration."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from gsurg.surgery.graph.ports import Arrays


def save_inputs(folder: Path, samples: Sequence[Arrays]) -> None:
    """Write `000.npy` and so on; for a model with several inputs, `000/NAME.npy`."""
    for number, feeds in enumerate(samples):
        # Many file systems ignore case.
        sharing = Counter(_plain(name).casefold() for name in feeds)
        for name, array in feeds.items():
            stem = _plain(name) if sharing[_plain(name).casefold()] == 1 else _escaped(name)
            path = folder / (f"{number:03}.npy" if len(feeds) == 1 else f"{number:03}/{stem}.npy")
            path.parent.mkdir(parents=True, exist_ok=True)
            holds_strings = getattr(array, "dtype", None) == np.object_
            np.save(path, array.astype(str) if holds_strings else array, allow_pickle=False)


def input_name(stem: str, names: Collection[str]) -> str | None:
    """Find the input that the file `STEM.npy` is for. Return None if there is none, or several."""
    for spell in (_escaped, str, _plain):
        if found := [name for name in names if spell(name) == stem]:
            return found[0] if len(found) == 1 else None
    return None


def _plain(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def _escaped(name: str) -> str:
    """Percent-encode all but lower-case letters, digits, `_` and `-`, so that no two names give one file."""
    return re.sub(r"[^a-z0-9_-]", lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)
