"""Host steps that only relabel or convert arrays: `rename` and `cast`."""

from typing import Any

import numpy as np


def rename(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    return {step["names"].get(name, name): array for name, array in arrays.items()}


def cast(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """NumPy knows bfloat16 only once ml_dtypes is imported. Without it, such an array stays float32."""
    known = {name: kind for name, kind in step["types"].items() if kind in np.sctypeDict and name in arrays}
    return arrays | {name: np.asarray(arrays[name]).astype(kind) for name, kind in known.items()}
