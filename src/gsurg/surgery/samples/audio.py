"""Reads an audio file, at the rate and with the channels that an input takes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import InputError, brief
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.samples.waveform import WaveformLayout

SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".aiff", ".aif")

_USUAL_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000, 176400, 192000)
# Below these lie rates that were typed in kHz, and above them no audio hardware records.
_POSSIBLE_RATES = range(1000, 768_001)
# A program that writes to a pipe cannot know the size, and puts a figure near 2 or 4 GB into the header.
_UNKNOWN_SIZE = 0x7F00_0000
# Some programs count the outer chunk's own 8-byte header in its size, or leave out its padding byte.
_OUTER_CHUNK_SLACK = 8
# Without a Xing header, an MP3's length is estimated from the file's size. This allows for two frames.
_MP3_SLACK = 2 * 1152


@dataclass(frozen=True)
class AudioReader:
    settings: SampleSettings
    stated_rate: int | None
    """The rate that the model's metadata gives."""
    remark: Callable[[Path, str], None]
    """Takes a note for the user about a file. `{}` in the note stands for the file."""

    def convert(self, path: Path, clip: Any, rate: int, layout: WaveformLayout) -> tuple[Any, int]:
        """Return a file's audio with the model's channels and at its rate, and that rate. Raises InputError."""
        clip = self._resample(path, self._pick_channels(path, clip, layout), rate)
        if not len(clip):
            raise InputError(f"{path} holds no audio, or its header was never finished. Name another file.")
        return clip, self.settings.sample_rate or self.stated_rate or rate

    def decode(self, path: Path) -> tuple[Any, int]:
        """Return a file's [samples, channels], and its rate. Raises InputError."""
        import soundfile

        try:
            with path.open("rb") as stream, soundfile.SoundFile(stream.fileno(), closefd=False) as file:
                clip = file.read(file.frames, dtype="float32", always_2d=True)
                if _is_truncated(file, len(clip)):
                    self.remark(path, "WARNING: {}: truncated, so only the audio before the break is used")
                return clip, file.samplerate
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. Check the file.") from error
        except Exception as error:
            cause = getattr(error, "error_string", "").rstrip(".") or brief(error)
            raise InputError(
                f"{path} cannot be read as audio: it is truncated, damaged or in another format ({cause}). "
                "Fetch it again, or save it as wav."
            ) from error

    def _pick_channels(self, path: Path, clip: Any, layout: WaveformLayout) -> Any:
        channel, count = self.settings.channel, clip.shape[1]
        if channel is not None:
            if not 0 <= channel < count:
                raise InputError(
                    f"--channel {channel}: {path} has channels 0 to {count - 1}. Pick one of them."
                )
            return clip[:, [channel]]
        if count in (1, layout.channels):
            return clip
        # A model with a dynamic channel axis often runs on one channel alone.
        if layout.channels != 1:
            self.remark(path, f"{{}}: mixed down from {count} channels; a .npz can keep them apart")
        return clip.mean(axis=1, keepdims=True)

    def _resample(self, path: Path, clip: Any, rate: int) -> Any:
        import soxr

        given, stated = self.settings.sample_rate, self.stated_rate
        wanted = stated if given is None else given
        if wanted is None:
            raise InputError(
                f"{path} is at {rate} Hz, and the model's metadata does not say what rate it takes. "
                "Give that with --sample-rate."
            )
        if stated not in (None, wanted):
            self.remark(
                path,
                f"WARNING: --sample-rate {given} contradicts the model's metadata, which says {stated} Hz. "
                f"The audio was read at {given} Hz",
            )
        source = "the model's metadata" if given is None else "--sample-rate"
        if rate != wanted and wanted not in _POSSIBLE_RATES:
            raise InputError(
                f"{source} says {wanted} Hz, which is an implausible sample rate. "
                "Give the model's rate in Hz, as in --sample-rate 16000."
            )
        if rate != wanted and rate not in _POSSIBLE_RATES:
            raise InputError(f"{path} says {rate} Hz, which is an implausible sample rate. Save it again.")
        if wanted not in _USUAL_RATES:
            self.remark(path, f"WARNING: {source} says {wanted} Hz, which is an unusual sample rate")
        if rate == wanted:
            return clip
        self.remark(path, f"{{}}: resampled from {rate} to {wanted} Hz")
        return soxr.resample(clip, rate, wanted)


def _is_truncated(file: Any, frames_read: int) -> bool:
    """Tell whether a file ends before its header says. For most formats libsndfile says so only in its log."""
    log = file.extra_info
    for chunk, stated, found in re.findall(r"(?m)^ *(\w[\w ]*?) *: (\d+) \(should be (\d+)\)", log):
        slack = 0 if chunk in ("data", "SSND") else _OUTER_CHUNK_SLACK
        is_size = chunk.lower() in ("data", "ssnd", "riff", "rifx", "riff size", "form")
        if is_size and int(found) + slack < int(stated) < _UNKNOWN_SIZE:
            return True
    if file.format == "OGG":
        return re.search(r"(?i)end-of-stream|junk after the last page", log) is not None
    return bool(frames_read + (_MP3_SLACK if file.format == "MP3" else 0) < file.frames)
