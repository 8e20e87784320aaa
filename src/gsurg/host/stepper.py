"""Tracks what the step graph of a streaming model needs: its state, and the frames that go in and come out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gsurg.host.arrays import between, resized
from gsurg.host.formula import Array

UNKNOWN_LENGTH = -1


def join(pieces: Sequence[Mapping[str, Any]], axes: Mapping[str, int | None]) -> dict[str, Any]:
    """Join each array that has a time axis in `axes` along it, and take the last of any other."""
    joined = {name: array for piece in pieces for name, array in piece.items()}
    for name in joined:
        parts = [piece[name] for piece in pieces if name in piece]
        if (axis := axes.get(name)) is not None and len(parts) > 1:
            joined[name] = np.concatenate(parts, axis)
    return joined


class Stepper:
    """Says what to feed the step graph next, and cuts its outputs to size. The caller runs the graph.

    while feeds := stepper.feeds(most):
        piece = stepper.take(run(feeds))
    """

    def __init__(self, plan: Mapping[str, Any]) -> None:
        self._plan = plan
        self._waiting: dict[str, Array] = {}
        self._received = {port["name"]: 0 for port in plan["inputs"]}
        self._held: dict[str, Array] = {}
        self._state = {port["input"]: np.zeros(port["shape"], port["type"]) for port in plan["state"]}
        self.done = self.count = 0
        """The steps that have been run, and those in the last feeds."""
        self.total: int | None = None
        """The steps of the whole clip, once it has ended."""

    def add(self, arrays: Mapping[str, Any]) -> None:
        """Take further frames of the streamed inputs, and any input that holds for the whole clip."""
        for port in (port for port in self._plan["held"] if port["source"] in arrays):
            self._held[port["name"]] = _typed(arrays[port["source"]], port)
        for port in (port for port in self._plan["inputs"] if port["source"] in arrays):
            name, axis, frames = port["name"], port["axis"], _typed(arrays[port["source"]], port)
            if frames.ndim <= axis:
                raise ValueError(
                    f"{port['source']!r} has {frames.ndim} axes, and its time should be axis {axis}"
                )
            self._received[name] += frames.shape[axis]
            # This also copies the frames, since an audio callback reuses its buffer.
            self._waiting[name] = np.concatenate(
                [self._waiting.get(name, between(frames, axis, 0, 0)), frames], axis
            )

    def end(self) -> None:
        """Say that all the input has been added."""
        ports, steps = self._plan["inputs"], self._plan["steps"]
        short = [port for port in ports if self._received[port["name"]] < port["shortest"]]
        if not any(self._received.values()) and (short or not self._waiting):
            self.total = 0
            return
        if short:
            port = short[0]
            raise ValueError(
                f"{port['source']!r} is {self._received[port['name']]} long, "
                f"and the model needs at least {port['shortest']}"
            )
        whole = max(-(-self._received[port["name"]] // port["stride"]) for port in ports)
        self.total = max(whole + steps["tail"], steps["first"])

    def feeds(self, most: int) -> dict[str, Array] | None:
        """Return the feeds for up to `most` steps, or None if the graph has to wait or has finished."""
        plan, steps = self._plan, self._plan["steps"]
        total = self.total
        if total is None:
            total = min(self._received[port["name"]] // port["stride"] for port in plan["inputs"])
        least = 1 if self.done else steps["first"]
        if total - self.done < least:
            return None
        self.count = 1 if steps["is_fixed"] else max(min(total - self.done, most), least)
        feeds = self._held | self._state
        for port in plan["inputs"]:
            name, axis, length = port["name"], port["axis"], self.count * port["stride"]
            if name not in self._waiting:
                raise KeyError(port["source"])
            feeds[name] = np.ascontiguousarray(resized(self._waiting[name], axis, length))
            self._waiting[name] = between(self._waiting[name], axis, length)
        lengths = [UNKNOWN_LENGTH if self.total is None else each for each in self._received.values()]
        return feeds | {plan["lengths"]["input"]: np.array(lengths, np.int64)}

    def take(self, outputs: Mapping[str, Any]) -> dict[str, Array]:
        """Take the graph's outputs for the last feeds, and return the part of them that is real."""
        plan, start = self._plan, self.done
        self._state = {
            port["input"]: np.asarray(outputs[port["output"]], port["type"]) for port in plan["state"]
        }
        self.done += self.count
        piece = {}
        for port, length in zip(plan["outputs"], outputs[plan["lengths"]["output"]].tolist(), strict=True):
            if length < 0:
                raise ValueError(
                    f"the lengths of the inputs do not fit one another: {list(self._received.values())}"
                )
            first = max(start - port["skipped"], 0) * port["stride"] - port["delay"]
            piece[port["name"]] = between(
                outputs[port["name"]], port["axis"], max(-first, 0), max(length - first, 0)
            )
        return piece | {name: outputs[name] for name in plan["whole"] if self.done == self.total}


def _typed(array: Any, port: Mapping[str, Any]) -> Array:
    return np.asarray(array).astype(port["type"], casting="same_kind", copy=False)
