"""Turns an audio file into the waveform that an input takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError, brief
from gsurg.surgery.graph.ports import Port

SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".aiff", ".aif")


@dataclass(frozen=True)
class Reading:
    sample_rate: int | None = None
    """What the model expects."""
    channel: int | None = None
    """The one channel to take. By default they are mixed down, unless the model takes them all."""


def read(path: Path, port: Port, reading: Reading) -> Any:
    import soundfile
    import soxr

    shape = port.shape
    is_wave = shape and len(shape) <= 3 and all(not isinstance(d, int) or d <= 2 for d in shape[1:-1])
    if not shape or not is_wave or not port.type.startswith("float"):
        raise InputError(
            f"{path} is audio, but {port.name!r} takes {port}, which is no waveform. Use a .npz."
        )
    try:
        frames, rate = soundfile.read(path, dtype="float32", always_2d=True)
    except Exception as error:
        raise InputError(f"{path} cannot be read as audio: {brief(error)}. Save it again as wav.") from error
    if not len(frames):
        raise InputError(f"{path} holds no audio. Name another file.")
    if reading.sample_rate is None:
        raise InputError(
            f"{path} is at {rate} Hz, and the model's metadata does not say what rate it takes. "
            "Give that with --sample-rate."
        )

    channels = shape[1] if len(shape) == 3 and isinstance(shape[1], int) else 1
    if reading.channel is not None:
        if not 0 <= reading.channel < frames.shape[1]:
            raise InputError(f"--channel {reading.channel}: {path} has channels 0 to {frames.shape[1] - 1}.")
        frames = frames[:, [reading.channel]]
    if frames.shape[1] != channels:
        frames = frames.mean(axis=1, keepdims=True)
    if rate != reading.sample_rate:
        frames = soxr.resample(frames, rate, reading.sample_rate)

    length = shape[-1] if isinstance(shape[-1], int) else len(frames)
    wave = np.pad(frames[:length], ((0, max(length - len(frames), 0)), (0, 0))).T
    sizes = [dim if isinstance(dim, int) else 1 for dim in shape[:-1]]
    return np.broadcast_to(wave if sizes else wave[0], (*sizes, length)).astype(port.type)
