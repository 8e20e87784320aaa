"""Reads `.npy` and `.npz` files."""

from pathlib import Path
from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError, brief


def load(path: Path) -> Any:
    """Return an array, or a dict of arrays by name. Raises InputError."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return (
                _native(loaded) if isinstance(loaded, np.ndarray) else {n: _native(loaded[n]) for n in loaded}
            )
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or brief(error)}. Check the file.") from error
    except Exception as error:
        cause = "or holds Python objects" if "pickle" in str(error) else f"({brief(error)})"
        raise InputError(
            f"{path} cannot be read as NumPy arrays: it is truncated or damaged {cause}. Save it again."
        ) from error


def _native(array: Any) -> Any:
    return array.astype(array.dtype.newbyteorder("="), copy=False)
