"""Expresses an iSTFT as convolution kernels, for any level."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.host import istft
from gsurg.host.formula import Array

SMALLEST_ENVELOPE = 1e-30
"""The floor of the envelope. Where the window is zero the signal is too, so this turns 0/0 into silence."""


@dataclass(frozen=True)
class Synthesis:
    """An iSTFT from [batch, channels, frames] to [batch, samples]."""

    basis: Array
    """[channels, n_fft]: the windowed frame that each channel contributes."""
    hop: int
    trim: tuple[int, int]
    """Samples to drop at either end. A negative number pads."""
    envelope: Array | None = None
    """The frame whose overlap-add divides the result."""
    guarded: bool = True
    """Whether the envelope has a floor."""
    head: Array | None = None
    tail: Array | None = None
    """Factors for the samples at either edge."""

    @classmethod
    def of_step(cls, step: dict[str, Any]) -> "Synthesis":
        """Convert an `istft` host step whose activations are linear."""
        n_fft, channels, envelope = step["n_fft"], step["layout"]["channels"], step["envelope"]
        rows = {"layout": step["layout"] | {"axes": ["batch", "frames", "channels"]}}
        impulses = istft.spectrum(step | rows, np.eye(channels)[:, None])
        bare = {"trim": [0, 0], "envelope": {"kind": "none", "head": [], "tail": []}}
        basis = istft.synthesize(step | bare, impulses)[:, :n_fft]
        power = istft.WINDOW_POWERS.get(envelope["kind"])
        return cls(
            basis,
            step["hop_length"],
            tuple(step["trim"]),
            None if power is None else np.asarray(step["window"]) ** power,
            envelope["guarded"],
            *(np.asarray(envelope[edge]) if envelope[edge] else None for edge in ("head", "tail")),
        )

    @property
    def n_fft(self) -> int:
        return int(self.basis.shape[1])

    @property
    def overlap(self) -> int:
        return -(-self.n_fft // self.hop)

    def kernel(self, frames: Array, form: str) -> Array:
        """Make the kernel that overlap-adds [channels, n_fft] frames, padded to a whole number of hops.

        The polyphase form is a stride-1 convolution, whose output channel p holds sample p of each hop.
        """
        frames = np.pad(frames, ((0, 0), (0, self.overlap * self.hop - self.n_fft)))
        if form == "transposed":
            return frames[:, None]
        return np.ascontiguousarray(frames.reshape(-1, self.overlap, self.hop).transpose(2, 0, 1)[..., ::-1])

    @property
    def cut(self) -> tuple[int, int]:
        """The samples to drop at either end of the convolution's result: the trim, and the kernel's padding."""
        return self.trim[0], self.trim[1] + self.overlap * self.hop - self.n_fft

    def describe(self, form: str, itemsize: int) -> str:
        size = len(self.basis) * self.overlap * self.hop * itemsize
        basis = f"{size / 1e6:.1f} MB" if size >= 1e5 else f"{size / 1e3:.1f} kB"
        return f"n_fft {self.n_fft}, hop {self.hop}, in {form} form, with a basis of {basis}"
