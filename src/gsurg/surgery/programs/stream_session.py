"""Runs a streaming model on a whole clip, in pieces, so that it can be probed and compared as an offline one is."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gsurg.host.arrays import between, resized
from gsurg.host.formula import Array, evaluate
from gsurg.host.stepper import Stepper, join
from gsurg.surgery.errors import RunError, brief
from gsurg.surgery.graph.onnx.graphs import RANDOM_OPS, name_of, op
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.probing.onnx_noise import noise_pool
from gsurg.surgery.runtimes.session import Probe, Session

if TYPE_CHECKING:
    from gsurg.surgery.programs.streamed import StreamedProgram

_PIECE_SIZES = (1, 2, 1, 3, 5)
"""In steps. Later pieces double, so a long clip takes few runs."""


class StreamSession:
    """A value that the offline graph had too is fetched and fed whole, and so is its noise.

    Any other value of the step graph has no place in time. To probe one, the clip runs as a single piece, or if
    pieces have a fixed size, their values are stacked along the first axis.
    """

    def __init__(
        self,
        program: StreamedProgram,
        open_part: Callable[[Probe], Session],
        probe: Probe,
        seeds: Callable[[], Mapping[str, int]],
    ) -> None:
        self._plan, self._record, self._probe, self._seeds = program.streaming(), program.record, probe, seeds
        self._values, (inputs, outputs) = program.values(), program.step_ports
        in_step = set(inputs)
        for row in program.rows():
            if not in_step.isdisjoint(row.inputs):
                in_step.update(row.outputs)
        self._wanted = (
            [port.name for port in program.signature().outputs] if probe.fetch is None else probe.fetch
        )
        results = {port.name for port in program.signature().outputs}
        self._inner = [name for name in self._wanted if name in in_step and name not in results]
        self._places = {name: place for place in self._record["values"] for name in place["names"]}
        self._fed = [name for name in probe.override if name in in_step]
        self._places |= {port["name"]: port for port in self._plan["outputs"]}
        self._is_whole = not self._places.keys() >= {*self._inner, *self._fed}

        drawn = [
            node for node in program.model.graph if op(node) in RANDOM_OPS and node.outputs[0].name in in_step
        ]
        timed = [node for node in drawn if "Like" in node.op_type]
        self._noise = {
            name_of(node.outputs[0]): (node, name)
            for node, name in zip(timed, self._record["noise"], strict=False)
            if node.outputs[0].name not in probe.override
        }
        self._places |= {own: self._places[name] for own, (_, name) in self._noise.items()}

        needs_step = not in_step.isdisjoint(self._wanted)
        sources = [port["source"] for port in (*self._plan["inputs"], *self._plan["held"]) if needs_step]
        early = [name for name in self._wanted if name not in in_step]
        early += [name for name in sources if name not in self._plan["time_axes"]]
        self._first = open_part(replace(probe, fetch=list(dict.fromkeys(early)))) if early else None
        noise = {name: np.zeros(0, self._values[name].type) for name in self._noise}
        step = replace(
            probe, fetch=list(dict.fromkeys([*outputs, *self._inner])), override={**probe.override, **noise}
        )
        self._step = open_part(step) if needs_step else None

    def __call__(self, feeds: Mapping[str, Any]) -> Arrays:
        early = self._first(feeds) if self._first else {}
        results = dict(early)
        if self._step is not None:
            arrays = {**feeds, **early, **{name: feeds[name] for name in self._probe.override}}
            try:
                results |= self._run_steps(self._step, arrays)
            except (ValueError, LookupError, TypeError) as error:
                raise RunError(f"it does not take these inputs: {brief(error)}") from error
        return {name: results[name] for name in self._wanted}

    def _run_steps(self, step: Session, arrays: Arrays) -> Arrays:
        plan = self._plan
        if self._inner:  # an inner value may end later than the outputs
            plan = plan | {"steps": plan["steps"] | {"tail": self._record["tail"]}}
        stepper, lengths = (
            Stepper(plan),
            {port["source"]: self._length_of(port, arrays) for port in plan["inputs"]},
        )
        stepper.add(arrays)
        fed = {name: arrays[name] for name in self._fed}
        fed |= {name: self._draw(name, arrays, lengths) for name in self._noise}
        extra = {name: each for name, each in arrays.items() if name not in plan["time_axes"]}

        pieces, inner = [], []
        for feeds in self._pieces(stepper):
            outputs = step(
                extra | feeds | {name: self._piece_of(name, each, stepper) for name, each in fed.items()}
            )
            inner.append({name: outputs[name] for name in self._inner})
            pieces.append(stepper.take(outputs))
        empty = {
            port["name"]: np.zeros(self._shape(port["shape"], 0, arrays), port["type"])
            for port in plan["outputs"]
        }
        results = join(pieces or [empty], {port["name"]: port["axis"] for port in plan["outputs"]})
        return results | {
            name: self._joined(name, [each[name] for each in inner], lengths) for name in self._inner
        }

    def _pieces(self, stepper: Stepper) -> Iterator[Arrays]:
        """Yield the feeds of each piece. As in live use, the graph learns of the clip's end as late as possible."""
        sizes, size = iter(_PIECE_SIZES), 1
        while not self._is_whole and (feeds := stepper.feeds(size := next(sizes, 2 * size))):
            yield feeds
        stepper.end()
        while feeds := stepper.feeds(sys.maxsize):
            yield feeds

    def _length_of(self, port: Mapping[str, Any], arrays: Arrays) -> Array:
        return np.array(np.shape(arrays[port["source"]])[port["axis"]], float)

    def _shape(self, sizes: list[Any], length: int, arrays: Arrays) -> list[int]:
        batch = (
            self._plan["batch"] and arrays[self._plan["batch"]["input"]].shape[self._plan["batch"]["axis"]]
        )
        return [{"time": length, "batch": batch}.get(size, size) for size in sizes]

    def _draw(self, name: str, arrays: Arrays, lengths: Mapping[str, Array]) -> Array:
        """Draw the noise that the offline graph gets for this value."""
        node, recorded = self._noise[name]
        pool = noise_pool(
            node.op_type, {key: each.value for key, each in node.attributes.items()}, self._seeds()[name]
        )
        length = max(int(evaluate(self._places[name]["length"], lengths)), 0)
        return np.resize(pool, self._shape(self._record["noise"][recorded], length, arrays)).astype(
            self._values[name].type
        )

    def _piece_of(self, name: str, whole: Array, stepper: Stepper) -> Array:
        if (place := self._places.get(name)) is None:
            if stepper.total == 1 or not self._plan["steps"]["is_fixed"]:
                return whole
            piece = np.split(whole, stepper.total or 1)[stepper.done]
            return piece.reshape(()) if self._values[name].shape == () else piece
        done, end = (max(each - place["skipped"], 0) for each in (stepper.done, stepper.done + stepper.count))
        axis, start, count = (
            place["axis"],
            done * place["stride"] - place["delay"],
            (end - done) * place["stride"],
        )
        before = resized(between(whole, axis, 0, 0), axis, min(max(-start, 0), count))
        return resized(
            np.concatenate([before, between(whole, axis, max(start, 0), max(start + count, 0))], axis),
            axis,
            count,
        )

    def _joined(self, name: str, pieces: list[Any], lengths: Mapping[str, Array]) -> Any:
        if (place := self._places.get(name)) is None:
            return pieces[0] if len(pieces) == 1 else np.concatenate([np.atleast_1d(each) for each in pieces])
        end = place["delay"] + max(int(evaluate(place["length"], lengths)), 0)
        return between(np.concatenate(pieces, place["axis"]), place["axis"], place["delay"], end)
