"""Decides which input gets the front end and in what layout, and gives the check its NumPy reference."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gsurg.host import stft
from gsurg.host.formula import Array
from gsurg.passes._shared.spectral import LOGARITHM_BUDGET, dft
from gsurg.passes.add_mel.settings import MelSettings
from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.ports import Port
from gsurg.surgery.run.context import PassContext

WHISPER_SCALING = 1 / 40, 1.0  # the factor and offset that turn decibels into Whisper's (log10 + 4) / 4


@dataclass(frozen=True)
class MelPlan:
    settings: MelSettings
    features: Port
    roles: list[str | int]
    """For each axis of the features: batch, bands, frames or 1."""
    audio: str
    length: int | None
    """The number of samples to take, if the graph needs a fixed number of frames."""

    @classmethod
    def make(cls, context: PassContext, audio: str, **given: Any) -> "MelPlan":
        """Plan the front end from the pass's options, and record it in the context. `audio` names the new input."""
        preset, name, n_mels = (given.pop(key) for key in ("preset", "input", "n_mels"))
        port = _features(context.program.signature().inputs, name)
        roles, n_mels = _layout(port, n_mels)
        if preset is None and (rate := context.program.metadata().get("sample_rate", "")).isdecimal():
            given["sample_rate"] = given["sample_rate"] or int(rate)
        settings, frames = MelSettings.of(preset, n_mels, given), (port.shape or ())[roles.index("frames")]
        length = settings.samples_for(frames) if isinstance(frames, int) else None
        plan = cls(settings, port, roles, audio, length)
        plan._announce(context)
        return plan

    def kernel(self) -> Array:
        return dft.convolution_kernel(self.settings.full_window()).astype(np.float32)

    def _announce(self, context: PassContext) -> None:
        settings = self.settings
        context.bridge.adapt = partial(stft.stft, self._as_step())
        if settings.log != "none":
            context.budget(LOGARITHM_BUDGET)
        context.changed("add-mel", [self.features.name])
        fitted = "" if self.length is None else f", {self.length:,} samples,"
        facts = f"n_fft {settings.n_fft}, hop {settings.hop_length}, {settings.n_mels} mels"
        context.note(
            f"{self.audio!r} at {settings.sample_rate} Hz{fitted} now feeds {self.features.name!r}: {facts}"
        )
        if settings.top_db is not None and settings.top_db_over == "batch":
            context.note("top_db is taken over the batch, so a loud clip changes the quiet ones beside it")

    def _as_step(self) -> dict[str, Any]:
        settings = self.settings
        then: Any = "x"
        if settings.log != "none":
            then = ["mul", ["log", ["max", then, settings.floor]], settings.log_scale()]
        if settings.top_db is not None:
            then = ["max", then, ["sub", [f"{settings.top_db_over}_max", then], settings.top_db]]
        if settings.is_whisper:
            then = ["add", ["mul", then, WHISPER_SCALING[0]], WHISPER_SCALING[1]]
        return {
            "input": self.audio,
            "output": self.features.name,
            "keep_input": False,
            "length": self.length,
            "pad": [settings.n_fft // 2 if settings.center else 0] * 2,
            "pad_mode": "reflect",
            "hop_length": settings.hop_length,
            "window": settings.full_window(),
            "bins": settings.n_fft // 2 + 1,
            "power": settings.power,
            "epsilon": 0.0,
            "filters": settings.filters(),
            "drop_frames": int(settings.is_whisper),
            "then": then,
            "axes": self.roles,
            "type": "float32",
        }


def _features(ports: tuple[Port, ...], name: str | None) -> Port:
    fit = {port.name: port for port in ports if port.type == "float32" and len(port.shape or ()) in (3, 4)}
    if name in fit or (name is None and len(fit) == 1):
        return fit[name or next(iter(fit))]
    raise InputError(
        f"add-mel: name a float32 input with batch, bands and frames by input=. {suggest(name or '', fit)}"
    )


def _layout(value: Port, n_mels: int | None) -> tuple[list[str | int], int]:
    """Return each axis's role, and the number of bands. Without `n_mels`, the smallest fixed axis holds them."""
    shape = list(value.shape or ())
    single = [axis for axis in range(1, len(shape)) if shape[axis] == 1][: len(shape) - 3]
    axes = [axis for axis in range(1, len(shape)) if axis not in single]
    fixed = [(size, axis) for axis in axes if isinstance(size := shape[axis], int) and n_mels in (None, size)]
    if len(axes) != 2 or not fixed:
        wanted = "a fixed number of" if n_mels is None else n_mels
        raise InputError(
            f"add-mel: {value.name!r} is {value}, which has no axis of {wanted} bands beside the frames."
        )
    size, bands = min(fixed)
    roles: dict[int, str | int] = {0: "batch", bands: "bands", **dict.fromkeys(single, 1)}
    return [roles.get(axis, "frames") for axis in range(len(shape))], size
