"""Times `torch.istft` in onnxruntime, as exported and after `lower-istft`, on ten seconds of 24 kHz audio.

Run it with `python benchmarks/lower_istft.py`. It needs the `torch` extra.
"""

import logging
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import gsurg

SAMPLES, ROUNDS = 240_000, 15


class Inverse(torch.nn.Module):
    def __init__(self, n_fft: int, hop: int) -> None:
        super().__init__()
        self.n_fft, self.hop = n_fft, hop
        self.window = torch.nn.Buffer(torch.hann_window(n_fft))

    def forward(self, real: torch.Tensor, imag: torch.Tensor) -> torch.Tensor:
        return torch.istft(torch.complex(real, imag), self.n_fft, self.hop, window=self.window)


def measure(n_fft: int, hop: int, folder: Path) -> None:
    bins, paths = n_fft // 2 + 1, (folder / "exported.onnx", folder / "lowered.onnx")
    gsurg.export(Inverse(n_fft, hop), [f"{name}=f32[1,{bins},T=8..]" for name in ("real", "imag")], paths[0])
    gsurg.apply(paths[0], "lower-istft", paths[1])

    for threads in (0, 1):  # 0 is onnxruntime's default, one for each core
        exported, lowered = milliseconds(paths, threads, (1, bins, SAMPLES // hop))
        print(
            f"{n_fft}/{hop}, {'one thread' if threads else 'default threads'}: "
            f"exported {exported:.1f} ms, lowered {lowered:.1f} ms, {exported / lowered:.1f}x"
        )


def milliseconds(paths: tuple[Path, Path], threads: int, shape: tuple[int, ...]) -> list[float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # One session's idle threads would spin on the cores that the other needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = [onnxruntime.InferenceSession(path, options) for path in paths]
    real, imag = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    seconds: list[list[float]] = [[], []]
    for _ in range(ROUNDS):  # in turn, so that a busy machine slows both alike
        for session, times in zip(sessions, seconds, strict=True):
            started = time.perf_counter()
            session.run(None, {"real": real, "imag": imag})
            times.append(time.perf_counter() - started)
    return [1000 * statistics.median(times) for times in seconds]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        for setting in ((1024, 256), (20, 5)):
            measure(*setting, Path(temporary))
