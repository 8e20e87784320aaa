"""Writes samples as `.npy` files, which NPU toolchains take for calibration."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gsurg.surgery.graph.ports import Arrays


def save_inputs(folder: Path, samples: Sequence[Arrays]) -> None:
    """`000.npy` and so on; for a model with several inputs, `000/NAME.npy`."""
    for number, feeds in enumerate(samples):
        for name, array in feeds.items():
            plain = re.sub(r"[^\w-]", "_", name)
            path = folder / (f"{number:03}.npy" if len(feeds) == 1 else f"{number:03}/{plain}.npy")
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, array, allow_pickle=False)
