"""Decides which input gets the front end and in what layout, and gives the check its NumPy reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.host import stft
from gsurg.host.arrays import resized
from gsurg.host.bands import normalize_bands
from gsurg.host.condition import emphasised
from gsurg.passes._shared.spectral import LOGARITHM_BUDGET
from gsurg.passes.add_mel.settings import DEVIATION_EPSILON, MelSettings
from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.run.context import PassContext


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
        if preset != "whisper" and (rate := context.program.metadata().get("sample_rate", "")).isdecimal():
            given["sample_rate"] = given["sample_rate"] or int(rate)
        settings, frames = MelSettings.of(preset, n_mels, given), (port.shape or ())[roles.index("frames")]
        length = settings.samples_for(frames) if isinstance(frames, int) else None
        if length is not None and settings.pad_mode == "reflect" and length <= settings.edge:
            raise InputError(
                f"add-mel: {port.name!r} is {port}, which takes {length} samples, too few to centre frames "
                "by reflection. Set center=false."
            )
        plan = cls(settings, port, roles, audio, length)
        plan._announce(context)
        return plan

    def _announce(self, context: PassContext) -> None:
        settings = self.settings
        context.bridge.adapt = self._in_numpy
        if settings.log != "none" or settings.normalize != "none":
            context.budget(LOGARITHM_BUDGET)
        context.changed("add-mel", [self.features.name])
        fitted = "" if self.length is None else f", {self.length:,} samples,"
        facts = f"n_fft {settings.n_fft}, hop {settings.hop_length}, {settings.n_mels} mels"
        context.note(
            f"{self.audio!r} at {settings.sample_rate} Hz{fitted} now feeds {self.features.name!r}: {facts}"
        )
        if settings.top_db is not None and settings.top_db_over == "batch":
            context.note("top_db is taken over the batch, so a loud clip changes the quiet ones beside it")

    def _in_numpy(self, inputs: Arrays) -> Arrays:
        """Compute the features with an FFT, by the host's steps."""
        settings, samples = self.settings, self.length or inputs[self.audio].shape[1]
        conditioning = {"remove_dc": settings.remove_dc, "preemphasis": settings.preemphasis}
        audio = inputs[self.audio] if self.length is None else resized(inputs[self.audio], 1, self.length)
        if not settings.is_kaldi:
            audio = emphasised(audio.astype(np.float64), settings.remove_dc, settings.preemphasis, "constant")
        transform = self._transform() | (
            conditioning | {"n_fft": settings.n_fft} if settings.is_kaldi else {}
        )
        arrays = stft.stft(transform, inputs | {self.audio: audio})
        deviation = {"ddof": 1, "epsilon": DEVIATION_EPSILON, "under_root": False}
        normalize = {
            "input": self.features.name,
            "axes": self.roles,
            "lengths": self.audio if settings.is_nemo and settings.normalize != "none" else None,
            "frames_of_length": [0, settings.hop_length],
            "center": settings.normalize != "none",
            "deviation": deviation if settings.normalize == "deviation" else None,
            "zero_padding": True,
            "then": ["add", ["mul", "x", settings.scale], settings.offset],
        }
        return arrays | {
            self.features.name: normalize_bands(normalize, arrays | {self.audio: samples})[self.features.name]
        }

    def _transform(self) -> dict[str, Any]:
        settings = self.settings
        then: Any = "x"
        if settings.log != "none":
            then = [
                "mul",
                ["log", ["add" if settings.is_nemo else "max", then, settings.floor]],
                settings.log_scale(),
            ]
        if settings.top_db is not None:
            then = ["max", then, ["sub", [f"{settings.top_db_over}_max", then], settings.top_db]]
        return {
            "input": self.audio,
            "output": self.features.name,
            "keep_input": False,
            "length": None,
            "pad": [settings.edge] * 2,
            "pad_mode": settings.pad_mode,
            "hop_length": settings.hop_length,
            "window": settings.frame_window(),
            "bins": settings.n_fft // 2 + 1,
            "power": settings.power,
            "epsilon": 0.0,
            "filters": settings.filters(),
            "drop_frames": int(settings.drops_last_frame),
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
