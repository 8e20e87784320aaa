"""Declares every kind of host step. Running, validating and `gsurg host` all read this one table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gsurg.host import bands, condition, fir, inputs, istft, ports, stft
from gsurg.host.schema import FLAG, NUMBER, is_dtype, is_formula, is_integer, is_pair, is_size


class Kind(NamedTuple):
    run: Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]
    """Takes a step and arrays by name, and returns the new arrays. `js/` has its twin, under the same file and name."""
    fields: dict[str, Any]
    """What the step holds in a meta file, in the notation of `schema`."""


_STFT = {
    "input": str,
    "output": str,
    "keep_input": FLAG,
    "length": (None, is_size),
    "pad": is_pair,
    "pad_mode": str,
    "hop_length": is_size,
    "window": [NUMBER],
    "bins": is_size,
    "power": (None, *NUMBER),
    "epsilon": NUMBER,
    "filters": (None, [[NUMBER]]),
    "drop_frames": is_integer,
    "then": is_formula,
    "axes": [(1, "batch", "frames", "bands", "parts")],
    "type": is_dtype,
}
_WAVEFORM = {"type": is_dtype, "shape": [(is_size, "batch", "samples")]}

KINDS = {
    "cast": Kind(ports.cast, {"types": {str: str}}),
    "rename": Kind(ports.rename, {"names": {str: str}}),
    "pin": Kind(ports.pin, {"input": str, "value": [(str, *NUMBER)], "shape": [is_integer]}),
    "fit": Kind(inputs.fit, {"input": str, "axis": is_integer, "length": is_integer}),
    "normalize": Kind(
        inputs.normalize,
        {
            "input": str,
            "axes": [is_integer],
            "center": FLAG,
            "ddof": NUMBER,
            "epsilon": NUMBER,
            "epsilon_under_root": FLAG,
        },
    ),
    "condition": Kind(
        condition.condition,
        {
            "input": str,
            "output": str,
            "keep_input": FLAG,
            "time_axis": is_integer,
            "remove_dc": FLAG,
            "preemphasis": NUMBER,
            "before_start": condition.BEFORE_START,
            "lengths": (None, str),
        },
    ),
    "stft": Kind(stft.stft, _STFT),
    "fbank": Kind(stft.fbank, _STFT | {"n_fft": is_size, "remove_dc": FLAG, "preemphasis": NUMBER}),
    "normalize_bands": Kind(
        bands.normalize_bands,
        {
            "input": str,
            "axes": [(1, "batch", "frames", "bands")],
            "lengths": (None, str),
            "frames_of_length": is_pair,
            "center": FLAG,
            "deviation": (None, {"ddof": NUMBER, "epsilon": NUMBER, "under_root": FLAG}),
            "zero_padding": FLAG,
            "then": is_formula,
        },
    ),
    "fir": Kind(
        fir.fir,
        {
            "input": str,
            "taps": [[NUMBER]],
            "up": is_size,
            "delay": is_integer,
            "extra": is_integer,
            "pad_mode": ("constant", "reflect", "edge"),
            "bias": NUMBER,
            "then": is_formula,
            "result": _WAVEFORM,
        },
    ),
    "istft": Kind(
        istft.istft,
        {
            "input": str,
            "output": str,
            "layout": {
                "axes": [("batch", "frames", "channels")],
                "channels": is_size,
                "bins": is_size,
                "parts": {str: {"start": is_integer, "step": is_integer}},
            },
            "activations": (
                {"magnitude": is_formula, "phase": is_formula},
                {"real": is_formula, "imag": is_formula},
            ),
            "n_fft": is_size,
            "hop_length": is_size,
            "window": [NUMBER],
            "gain": NUMBER,
            "bin_gains": (None, [NUMBER]),
            "envelope": {
                "kind": ("none", "window", "window_square"),
                "guarded": FLAG,
                "head": [NUMBER],
                "tail": [NUMBER],
            },
            "trim": is_pair,
            "length": (None, str),
            "then": is_formula,
            "result": _WAVEFORM,
        },
    ),
}

_PORT = {"name": str, "type": is_dtype}
STREAM = {
    "time_axes": {str: (None, is_integer)},
    "batch": (None, {"input": str, "axis": is_integer}),
    "first": (None, {"file": str, "inputs": {str: is_dtype}, "results": [str]}),
    "inputs": [_PORT | {"source": str, "axis": is_integer, "stride": is_size, "shortest": is_integer}],
    "held": [_PORT | {"source": str}],
    "outputs": [
        _PORT
        | {"shape": [(is_integer, "batch", "time")], "axis": is_integer, "stride": is_size}
        | {"delay": is_integer, "skipped": is_integer}
    ],
    "whole": [str],
    "state": [{"input": str, "output": str, "type": is_dtype, "shape": [is_integer]}],
    "lengths": {"input": str, "output": str},
    "steps": {"first": is_size, "lead": is_integer, "tail": is_integer, "most": is_size, "is_fixed": FLAG},
}
"""How to drive a streaming model, as `host.stream` in a meta file. The manual's page on streaming explains it."""
