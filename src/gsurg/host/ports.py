"""Host steps that only relabel, convert or drop arrays: `rename`, `cast` and `pin`."""

from typing import Any

import numpy as np


def rename(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Give arrays the new names in the step's table."""
    return {step["names"].get(name, name): array for name, array in arrays.items()}


def cast(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Convert arrays to the step's types. bfloat16 stays float32 unless ml_dtypes has taught it to NumPy."""
    known = {name: kind for name, kind in step["types"].items() if kind in np.sctypeDict and name in arrays}
    return arrays | {name: np.asarray(arrays[name]).astype(kind) for name, kind in known.items()}


def pin(step: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Drop an input that the graph has as a constant. It may be left out, but not have another value."""
    name, value = step["input"], np.asarray(step["value"])
    given = np.asarray(arrays.get(name, value))
    if value.dtype.kind == "f":
        given, value = given.astype(np.float32), value.astype(np.float32)
    if not _is_repeat_of(given, value.reshape(step["shape"])):
        raise ValueError(f"this model was made for another value of {name!r}: {step['value'][:4]}")
    return {key: array for key, array in arrays.items() if key != name}


def _is_repeat_of(given: Any, value: Any) -> bool:
    """Tell whether `given` equals the value, which may be repeated along its axes of size 1, as for a batch."""
    if given.size == value.size:
        return bool((given.ravel() == value.ravel()).all())
    try:
        return bool((given == np.broadcast_to(value, given.shape)).all())
    except ValueError:
        return False
