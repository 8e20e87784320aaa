"""The host steps on a signal that arrives in pieces."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gsurg.host.arrays import between, resized
from gsurg.host.formula import Array, needs_whole_clip
from gsurg.host.stream import IstftStream

Axes = dict[str, int | None]
"""For each array that arrives in pieces, its time axis."""
RunStep = Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]


def takes_pieces(step: Mapping[str, Any]) -> bool:
    """Tell whether a step can give its first result before its input has ended."""
    if step["step"] in ("fit", "normalize") or needs_whole_clip(step.get("then")) or step.get("lengths"):
        return False
    if step["step"] == "normalize_bands":
        return not (step["center"] or step["deviation"])
    if step["step"] in ("stft", "fbank"):
        return step["length"] is None
    return not step.get("remove_dc")


def axes_before(step: Mapping[str, Any], axes: Axes) -> Axes:
    """Find the time axes of a step's inputs from those of its outputs."""
    if step["step"] == "rename":
        old = {new: name for name, new in step["names"].items()}
        return {old.get(name, name): axis for name, axis in axes.items()}
    if axes.get(step.get("output", "")) is None:
        return axes
    rest = {name: axis for name, axis in axes.items() if name != step["output"]}
    return rest | {step["input"]: step.get("time_axis", -1)}


def axes_after(step: Mapping[str, Any], axes: Axes) -> Axes:
    """Find the time axes of a step's outputs from those of its inputs."""
    if step["step"] == "rename":
        return {step["names"].get(name, name): axis for name, axis in axes.items()}
    if step["step"] not in ("istft", "fir") or axes.get(step["input"]) is None:
        return axes
    rest = {name: axis for name, axis in axes.items() if name != step["input"]}
    return rest | {step.get("output", step["input"]): step["result"]["shape"].index("samples")}


class Piecewise:
    """One step on pieces. This kind needs no memory of earlier ones."""

    def __init__(self, step: dict[str, Any], run: RunStep) -> None:
        self._step, self._run = step, run

    def __call__(self, arrays: dict[str, Any], is_last: bool) -> dict[str, Any]:
        is_absent = "input" in self._step and self._step["input"] not in arrays
        return arrays if is_absent else self._run(self._step, arrays)


class _Framing(Piecewise):
    """`stft` and `fbank`, which compute each frame as soon as its window is full."""

    def __init__(self, step: dict[str, Any], run: RunStep) -> None:
        super().__init__(step, run)
        self._samples: Array | None = None
        self._lead, self._next = step["pad"][0], 0
        """The padding that is still to go in front, and the place in `_samples` of the next frame."""

    def __call__(self, arrays: dict[str, Any], is_last: bool) -> dict[str, Any]:
        step, given = self._step, arrays.get(self._step["input"])
        if not (parts := [each for each in (self._samples, given) if each is not None]):
            return arrays
        samples, window, hop = np.concatenate(parts, -1), len(step["window"]), step["hop_length"]
        if samples.shape[-1] > (0 if is_last else self._lead):
            widths = [(0, 0)] * (samples.ndim - 1) + [(self._lead, step["pad"][1] if is_last else 0)]
            samples, self._lead = np.pad(samples, widths, step["pad_mode"]), 0
        full = (samples.shape[-1] - self._next - window) // hop + 1
        count = 0 if self._lead else max(full - step["drop_frames"], 0)
        # With no frame to give, one of silence shows the shape of the result.
        span = resized(between(samples, -1, self._next), samples.ndim - 1, max(count - 1, 0) * hop + window)
        result = self._run(step | {"pad": [0, 0], "drop_frames": 0}, arrays | {step["input"]: span})
        result[step["output"]] = between(result[step["output"]], step["axes"].index("frames"), 0, count)
        if step["keep_input"]:
            result[step["input"]] = between(samples, -1, 0, 0) if given is None else given

        self._next += count * hop
        # Keep the next frame's samples, and those that the padding at the end will reflect.
        spent = max(min(self._next, samples.shape[-1] - step["pad"][1] - 1), 0)
        self._samples, self._next = between(samples, -1, spent), self._next - spent
        return result


class _Filtering(Piecewise):
    """`condition` and `fir`, which run on each piece together with the few samples around it."""

    def __init__(self, step: dict[str, Any], run: RunStep) -> None:
        super().__init__(step, run)
        self._samples: Array | None = None
        self._given = 0
        """How much of the result on `_samples` has been returned."""
        # The time axes of the input and the result, and how many results at the end later input can still change.
        if step["step"] == "fir":
            self._axes, self._up = (1, step["result"]["shape"].index("samples")), step["up"]
            self._ahead = len(step["taps"][0]) + abs(step["delay"]) + abs(step["extra"])
        else:
            self._axes, self._up = (step["time_axis"], 1), 1
            self._ahead = 1 if step["before_start"] == "reflect" else 0

    def __call__(self, arrays: dict[str, Any], is_last: bool) -> dict[str, Any]:
        step, given = self._step, arrays.get(self._step["input"])
        if not (parts := [each for each in (self._samples, given) if each is not None]):
            return arrays
        (axis, result_axis), name = self._axes, step.get("output", step["input"])
        samples = np.concatenate(parts, axis)
        result = self._run(step, arrays | {step["input"]: samples})
        end = max(result[name].shape[result_axis] - (0 if is_last else self._ahead), self._given)
        result[name] = between(result[name], result_axis, self._given, end)
        if step.get("keep_input"):
            result[step["input"]] = between(samples, axis, 0, 0) if given is None else given
        spent = max((end - self._ahead) // self._up - 1, 0)
        self._samples, self._given = between(samples, axis, spent), end - spent * self._up
        return result


class _Synthesis(Piecewise):
    """`istft`. A length that the graph puts out is known only with the last piece."""

    def __init__(self, step: dict[str, Any], run: RunStep) -> None:
        super().__init__(step, run)
        self._stream, self._given = IstftStream(step | {"length": None}), 0
        self._length: int | None = None

    def __call__(self, arrays: dict[str, Any], is_last: bool) -> dict[str, Any]:
        step, axis = self._step, self._step["result"]["shape"].index("samples")
        wave = self._stream.push(arrays[step["input"]])
        if step["length"] in arrays:
            self._length = np.asarray(arrays[step["length"]]).item()
        if is_last:
            wave = np.concatenate([wave, self._stream.flush()], axis)
        if self._length is not None:
            left = max(self._length - self._given, 0)
            wave = resized(wave, axis, left if is_last else min(left, wave.shape[axis]))
        self._given += wave.shape[axis]
        rest = {name: each for name, each in arrays.items() if name not in (step["input"], step["length"])}
        return rest | {step["output"]: wave}


_WITH_MEMORY = {
    "stft": _Framing,
    "fbank": _Framing,
    "condition": _Filtering,
    "fir": _Filtering,
    "istft": _Synthesis,
}


def in_pieces(steps: Sequence[dict[str, Any]], axes: Sequence[Axes], run: RunStep) -> list[Piecewise]:
    """Prepare steps to run on pieces. `axes` has the time axes of each one's inputs."""
    prepared = []
    for step, own in zip(steps, axes, strict=False):
        has_time = own.get(step.get("input", "")) is not None
        kind = _WITH_MEMORY.get(step["step"], Piecewise) if has_time else Piecewise
        prepared.append(kind(step, run))
    return prepared
