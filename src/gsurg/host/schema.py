"""What each kind of host step holds, so that a damaged one is refused when it is read.

A shape is a type, a constant, a predicate, a tuple of alternatives, `[shape]` for a list, `{str: shape}` for a
table, or a dict of fields.
"""

from typing import Any

import numpy as np

from gsurg.host.formula import FUNCTIONS


def _size(value: Any) -> bool:
    return type(value) is int and 0 < value < 1 << 31


def _offset(value: Any) -> bool:
    return type(value) is int and abs(value) < 1 << 31


def _pair(value: Any) -> bool:
    return fault([_offset], value) is None and len(value) == 2


def _type(value: Any) -> bool:
    return isinstance(value, str) and (value in np.sctypeDict or value == "bfloat16")


def _formula(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) > 1 and str(value[0]) in FUNCTIONS and all(map(_formula, value[1:]))
    return fault((str, int, float, {"per_bin": [_NUMBER]}), value) is None


_NUMBER, _FLAG = (int, float), (True, False)
STEPS: dict[str, dict[str, Any]] = {
    "cast": {"types": {str: str}},
    "rename": {"names": {str: str}},
    "fit": {"input": str, "axis": _offset, "length": _offset},
    "normalize": {
        "input": str,
        "axes": [_offset],
        "center": _FLAG,
        "ddof": _NUMBER,
        "epsilon": _NUMBER,
        "epsilon_under_root": _FLAG,
    },
    "stft": {
        "input": str,
        "output": str,
        "keep_input": _FLAG,
        "length": (None, _size),
        "pad": _pair,
        "pad_mode": str,
        "hop_length": _size,
        "window": [_NUMBER],
        "bins": _size,
        "power": (None, *_NUMBER),
        "epsilon": _NUMBER,
        "filters": (None, [[_NUMBER]]),
        "drop_frames": _offset,
        "then": _formula,
        "axes": [(1, "batch", "frames", "bands", "parts")],
        "type": _type,
    },
    "istft": {
        "input": str,
        "output": str,
        "layout": {
            "axes": [("batch", "frames", "channels")],
            "channels": _size,
            "bins": _size,
            "parts": {str: {"start": _offset, "step": _offset}},
        },
        "activations": ({"magnitude": _formula, "phase": _formula}, {"real": _formula, "imag": _formula}),
        "n_fft": _size,
        "hop_length": _size,
        "window": [_NUMBER],
        "gain": _NUMBER,
        "bin_gains": (None, [_NUMBER]),
        "envelope": {
            "kind": ("none", "window", "window_square"),
            "guarded": _FLAG,
            "head": [_NUMBER],
            "tail": [_NUMBER],
        },
        "trim": _pair,
        "length": (None, str),
        "then": _formula,
        "result": {"type": _type, "shape": [(_size, "batch", "samples")]},
    },
}


def fault(shape: Any, value: Any) -> str | None:
    """The path to the first place that does not have its shape, such as `.layout.bins`."""
    if isinstance(shape, tuple):
        return None if any(fault(each, value) is None for each in shape) else ""
    if isinstance(shape, list | dict):
        if not isinstance(value, type(shape)):
            return ""
        if isinstance(shape, list):
            places = [(index, shape[0]) for index in range(len(value))]
        else:
            places = [(key, shape[str]) for key in value] if str in shape else list(shape.items())
        for key, inner in places:
            below = "" if isinstance(value, dict) and key not in value else fault(inner, value[key])
            if below is not None:
                return f".{key}{below}"
        return None
    fits = (
        isinstance(value, shape)
        if isinstance(shape, type)
        else shape(value)
        if callable(shape)
        else value == shape
    )
    return None if fits else ""
