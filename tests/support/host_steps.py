"""Host steps as a meta file holds them, for tests to vary."""

import os
import shutil

import numpy as np
import pytest

from support.onnx_tools import noise


def needs_node():
    if not shutil.which("node") and not os.environ.get("CI"):
        pytest.skip("Node.js is not installed")


def istft(n_fft, hop, **changes):
    """Of `spec[batch, frames, magnitudes and phases]`, as torch.istft does it."""
    bins = changes.pop("bins", n_fft // 2 + 1)
    parts = {"a": {"start": 0, "step": 1}, "b": {"start": bins, "step": 1}}
    return {
        "step": "istft",
        "input": "spec",
        "output": "audio",
        "layout": {
            "axes": ["batch", "frames", "channels"],
            "channels": 2 * bins,
            "bins": bins,
            "parts": parts,
        },
        "activations": {"magnitude": ["min", ["exp", "a"], 100], "phase": "b"},
        "n_fft": n_fft,
        "hop_length": hop,
        "window": np.hamming(n_fft + 1)[:-1].astype(np.float32).tolist(),
        "gain": 1.0,
        "bin_gains": None,
        "envelope": {"kind": "window_square", "guarded": False, "head": [], "tail": []},
        "trim": [n_fft // 2] * 2,
        "length": None,
        "then": "wave",
        "result": {"type": "float32", "shape": ["batch", "samples"]},
    } | changes


STFT = {
    "step": "stft",
    "input": "x",
    "output": "f",
    "keep_input": False,
    "length": None,
    "pad": [10, 10],
    "pad_mode": "reflect",
    "hop_length": 7,
    "window": np.hanning(20).tolist(),
    "bins": 11,
    "power": 2,
    "epsilon": 1e-3,
    "filters": None,
    "drop_frames": 0,
    "then": "x",
    "type": "float32",
    "axes": ["batch", "bands", "frames"],
}
CONDITION = {
    "step": "condition",
    "input": "x",
    "output": "y",
    "keep_input": False,
    "time_axis": 1,
    "lengths": None,
}
CONDITION |= {"remove_dc": True, "preemphasis": 0.97, "before_start": "constant"}
FIR = {
    "step": "fir",
    "input": "x",
    "taps": noise(1, 9).tolist(),
    "up": 1,
    "delay": 4,
    "extra": 0,
    "bias": 0.5,
}
FIR |= {
    "pad_mode": "constant",
    "then": "wave",
    "result": {"type": "float32", "shape": ["batch", 1, "samples"]},
}
