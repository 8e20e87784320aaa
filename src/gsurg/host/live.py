"""Runs a streaming model from the original model's inputs to its outputs: host steps, first graph and step graph."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from gsurg.host.pieces import Axes, RunStep, axes_after, axes_before, in_pieces, takes_pieces
from gsurg.host.stepper import Stepper, join

RunGraph = Callable[[str, dict[str, Any]], Mapping[str, Any]]
"""Runs the graph `"first"` or `"step"` on feeds by name, and returns its outputs by name."""

FIRST_STEPS = 4
"""How many steps of output `generate` starts with. Each later piece is twice as long, so it comes in good time."""


def input_axes(host: Mapping[str, Any]) -> list[Axes]:
    """List the time axes before each of the steps that precede the graph, and then the graph's own."""
    backwards = accumulate(
        host["before"][::-1], lambda axes, step: axes_before(step, axes), initial=host["stream"]["time_axes"]
    )
    return list(backwards)[::-1]


def output_axes(host: Mapping[str, Any]) -> list[Axes]:
    """List the time axes of the graph's outputs, and then those after each of the steps that follow it."""
    own: Axes = {port["name"]: port["axis"] for port in host["stream"]["outputs"]}
    return list(accumulate(host["after"], lambda axes, step: axes_after(step, axes), initial=own))


def waits_for_end(host: Mapping[str, Any]) -> str | None:
    """Name the part of a model that needs all of the input before it gives anything, if there is one."""
    plan = host["stream"]
    for step, axes in zip(host["before"], input_axes(host), strict=False):
        if axes.get(step.get("input", "")) is not None and not takes_pieces(step):
            return f"the host step {step['step']}"
    reads_time = plan["first"] and any(
        plan["time_axes"][name] is not None for name in plan["first"]["inputs"]
    )
    return "the first graph" if reads_time else None


class Live:
    """One clip through a streaming model. The results of each `push` and of `flush`, joined, are its outputs."""

    def __init__(self, host: Mapping[str, Any], run: RunGraph, run_step: RunStep) -> None:
        """`host` is that entry of the meta file."""
        self._host, self._plan, self._run, self._run_step = host, host["stream"], run, run_step
        axes = input_axes(host)
        self._axes, self._before = axes[0], in_pieces(host["before"], axes, run_step)
        self._after = in_pieces(host["after"], output_axes(host), run_step)
        self._stepper = Stepper(self._plan)
        self._collected: list[dict[str, Any]] | None = [] if waits_for_end(host) else None
        """The input so far, if some part of the model needs all of it."""
        self._held: dict[str, Any] = {}
        self._early: dict[str, Any] = {}
        """The outputs that the first graph gave, until they go out with a piece."""
        self._batch, self._has_begun, self._is_flushed = 1, False, False

    def push(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Take any number of further frames, and return the output that is now final, which may be empty.

        An input without a time axis must come with the first piece, and cannot change.
        """
        inputs = self._accept(inputs)
        if self._collected is not None:
            self._collected.append({name: np.array(each) for name, each in inputs.items()})
            # The graph's inputs do not exist yet, so the empty outputs take their batch size from the audio.
            for name, array in inputs.items():
                if self._axes.get(name) and array.ndim > 1 and self._plan["batch"]:
                    self._batch = len(array)
            self._measure_batch(inputs)
        else:
            self._feed(self._through_before(inputs, False))
        return self._drained(False)

    def flush(self) -> dict[str, Any]:
        """End the clip, and return the rest of the output."""
        self._accept({})
        self._is_flushed = True
        if self._collected:
            self._feed(self._whole_through_before(join(self._collected, self._axes)))
        elif self._has_begun:
            self._feed(self._through_before({}, True))
        self._stepper.end()
        return self._drained(True)

    def generate(self, inputs: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Take all of the input at once, and yield the output as it is computed."""
        self._feed(self._whole_through_before(self._accept(inputs)))
        self._is_flushed, steps, stepper = True, self._plan["steps"], self._stepper
        stepper.end()
        size, feeds = FIRST_STEPS, stepper.feeds(steps["lead"] + FIRST_STEPS)
        if feeds is None:
            yield self._finished([], True)
        while feeds is not None:
            piece, size = stepper.take(self._run("step", feeds)), min(2 * size, steps["most"])
            feeds = stepper.feeds(size)
            piece = self._finished([piece], feeds is None)
            if feeds is None or any(map(np.size, piece.values())):
                yield piece

    def _accept(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Check the inputs, and return those that are new."""
        if self._is_flushed:
            raise ValueError("this stream has been flushed; start a new one")
        if not isinstance(inputs, Mapping):
            raise TypeError("give a dict of arrays by name")
        new = {name: np.asarray(each) for name, each in inputs.items() if name not in self._held}
        for name, held in self._held.items():
            if name in inputs and not np.array_equal(inputs[name], held):
                raise ValueError(
                    f"{name!r} has no time axis and holds for the whole clip, so it cannot change"
                )
        # These are used until the clip ends, and the caller may write into its arrays before then.
        lasting = {name: each.copy() for name, each in new.items() if self._axes.get(name) is None}
        self._held |= lasting
        return new | lasting

    def _through_before(self, arrays: dict[str, Any], is_last: bool) -> dict[str, Any]:
        for step in self._before:
            arrays = step(arrays, is_last)
        return arrays

    def _whole_through_before(self, arrays: dict[str, Any]) -> dict[str, Any]:
        for step in self._host["before"]:
            arrays = self._run_step(step, arrays)
        return arrays

    def _feed(self, arrays: dict[str, Any]) -> None:
        plan, first = self._plan, self._plan["first"]
        if unknown := arrays.keys() - plan["time_axes"].keys():
            known = ", ".join(map(repr, plan["time_axes"]))
            raise ValueError(f"the model has no input {min(unknown)!r}; it takes {known}")
        self._measure_batch(arrays)
        if first and not self._has_begun:
            types = {name: kind for name, kind in first["inputs"].items() if name in arrays}
            arrays = arrays | dict(
                self._run("first", {name: arrays[name].astype(types[name]) for name in types})
            )
            self._early = {name: arrays[name] for name in first["results"]}
        self._has_begun = True
        self._stepper.add(arrays)

    def _measure_batch(self, arrays: dict[str, Any]) -> None:
        if (place := self._plan["batch"]) and place["input"] in arrays:
            self._batch = arrays[place["input"]].shape[place["axis"]]

    def _drained(self, is_last: bool) -> dict[str, Any]:
        pieces = []
        while feeds := self._stepper.feeds(self._plan["steps"]["most"]):
            pieces.append(self._stepper.take(self._run("step", feeds)))
        return self._finished(pieces, is_last)

    def _finished(self, pieces: list[dict[str, Any]], is_last: bool) -> dict[str, Any]:
        ports, sizes = self._plan["outputs"], {"time": 0, "batch": self._batch}
        empty = {
            port["name"]: np.zeros([sizes.get(s, s) for s in port["shape"]], port["type"]) for port in ports
        }
        arrays = self._early | join(pieces or [empty], {port["name"]: port["axis"] for port in ports})
        self._early = {}
        for step in self._after:
            arrays = step(arrays, is_last)
        return arrays
