"""Works out from an input's shape whether it takes a waveform, and which axes are time and channels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.surgery.graph.ports import Port
from gsurg.surgery.samples.state import is_named_like_state
from gsurg.surgery.samples.values import is_named_like_length

_TYPES = ("float16", "float32", "float64", "int16")
# Mel and MFCC front ends have up to 128 bands, so a fixed axis that is no longer is not taken for time.
_MOST_BANDS = 128
# A fixed axis of a second of telephone audio or more is wider than the hidden states of audio models.
_SURELY_TIME = 8000
# In [N, T], a fixed N up to this is taken for a batch. Larger ones are as likely to be features (13 MFCCs).
_LARGEST_BATCH = 8
_AUDIO = re.compile(r"audio|wav|pcm|speech|signal|samples|mix|chunk|^(input|x)$", re.IGNORECASE)
_WORDS = {
    "batch": r"b|bs|batch\w*",
    "features": r"f|d|n?mels?|feat\w*|n?bins?|bands?|freq\w*|mfccs?|fbanks?|hidden|embed\w*",
    "channels": r"c|ch|n?chan\w*",
    "time": r"t|l|time\w*|n?samples?|n?frames?|len|length|seq\w*|steps",
}


@dataclass(frozen=True)
class WaveformLayout:
    """How an input holds audio. Its other dynamic axes get size 1, and a fixed batch repeats the clip."""

    port: Port
    time_axis: int
    channel_axis: int | None

    @classmethod
    def of(cls, port: Port, file_channels: int, window: int | None = None) -> "WaveformLayout | None":
        """Return the layout for a file with this many channels, or None if `port` takes no waveform."""
        shape = port.shape or ()
        time = len(shape) - 1 - shape[::-1].index(window) if window and window in shape else _time_axis(shape)
        if time is None or port.type not in _TYPES:
            return None
        has_batch = time > 0 and (len(shape) > 2 or not isinstance(shape[0], int))
        others = [
            axis
            for axis, dim in enumerate(shape)
            if axis != time and dim != 1 and _role(dim) != "batch" and not (axis == 0 and has_batch)
        ]
        if len(others) > 1 or "features" in map(_role, shape):
            return None
        if others and not _holds_channels(shape, others[0], time, file_channels):
            return None
        return cls(port, time, others[0] if others else None)

    @property
    def length(self) -> int | None:
        """The number of samples, if the input fixes it."""
        return self._fixed_size(self.time_axis)

    @property
    def channels(self) -> int | None:
        """The number of channels, or None if the input leaves it open."""
        return 1 if self.channel_axis is None else self._fixed_size(self.channel_axis)

    def arrange(self, clip: Any, scale: float | None = None) -> Any:
        """Turn floats of the shape [samples, channels] into the input's array. One channel fills all."""
        sizes = [dim if isinstance(dim, int) else 1 for dim in self.port.shape or ()]
        sizes[self.time_axis] = len(clip)
        if self.port.type == "int16":
            clip = np.clip(np.rint(clip * (scale or 32768)), -32768, 32767)
        elif scale:
            clip = clip * scale
        if self.channel_axis is None:
            clip = clip[:, 0]
        elif self.channel_axis < self.time_axis:
            clip = clip.T
        spare = [axis for axis in range(len(sizes)) if axis not in (self.time_axis, self.channel_axis)]
        return np.broadcast_to(np.expand_dims(clip, spare), sizes).astype(self.port.type, order="C")

    def _fixed_size(self, axis: int) -> int | None:
        dim = (self.port.shape or ())[axis]
        return dim if isinstance(dim, int) else None


def waveform_inputs(ports: Sequence[Port], file_channels: int, window: int | None) -> list[WaveformLayout]:
    """List the inputs that are most likely to take the audio: by their names, or else by a dynamic length."""

    def likelihood(layout: WaveformLayout) -> tuple[bool, bool, bool]:
        name = layout.port.name
        is_other = is_named_like_state(name) or is_named_like_length(name) or "mask" in name.lower()
        return not is_other, bool(_AUDIO.search(name)), layout.length in (None, window)

    layouts = [layout for port in ports if (layout := WaveformLayout.of(port, file_channels, window))]
    best = max(map(likelihood, layouts), default=None)
    return [layout for layout in layouts if likelihood(layout) == best]


def _time_axis(shape: tuple[int | str | None, ...]) -> int | None:
    """Find the last axis that is named like time, or else the last that could be time."""
    named = [axis for axis, dim in enumerate(shape) if _role(dim) == "time"]
    possible = [
        axis
        for axis, dim in enumerate(shape)
        if (dim > _MOST_BANDS if isinstance(dim, int) else _role(dim) is None or len(shape) == 1)
    ]
    return max(named or possible, default=None)


def _holds_channels(shape: tuple[int | str | None, ...], axis: int, time: int, file_channels: int) -> bool:
    dim, length = shape[axis], shape[time]
    if isinstance(dim, int):
        return dim in (2, file_channels) or (axis == 0 and 0 < dim <= _LARGEST_BATCH)
    if _role(dim) is not None:
        return _role(dim) == "channels"
    # A name that says nothing is taken for C in [B, C, T], unless the shape could well be [B, T, features].
    return (axis, time, len(shape)) == (1, 2, 3) and (not isinstance(length, int) or length >= _SURELY_TIME)


def _role(dim: int | str | None) -> str | None:
    """Tell what a dynamic dimension counts from the words in its name, as in `num_channels`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", dim) if isinstance(dim, str) else []
    roles = (role for role, known in _WORDS.items() if any(re.fullmatch(known, w.lower()) for w in words))
    return next(roles, None)
