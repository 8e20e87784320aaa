"""Host steps that only relabel or convert arrays: `rename` and `cast`."""

from typing import Any

import numpy as np


def rename(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Give arrays the new names in the step's table."""
    return {step["names"].get(name, name): array for name, array in arrays.items()}


def cast(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Convert arrays to the step's types. bfloat16 stays float32 unless ml_dtypes has taught it to NumPy."""
    known = {name: kind for name, kind in step["types"].items() if kind in np.sctypeDict and name in arrays}
    return arrays | {name: np.asarray(arrays[name]).astype(kind) for name, kind in known.items()}
