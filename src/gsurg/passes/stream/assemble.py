"""Replaces the part of a graph that streams by its step graph, and records how to drive the two."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes.stream.plan import Plan
from gsurg.passes.stream.values import Blocked, Dim, Stream, Window
from gsurg.passes.stream.writer import State, Writer
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import RANDOM_OPS, ancestors, name_of, op, reads

_ELEMENTS_PER_PIECE = 1 << 20
"""The most elements of any value in one piece. A larger piece saves no time, and outgrows the processor's cache."""
_INT64 = ir.TensorType(ir.DataType.INT64)


class Assembly:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._walk, self._examples = plan, plan.walk, plan.walk.examples
        self._graph, self._writer = plan.graph, Writer(plan.graph, plan.walk)
        self._time_axes = {
            name_of(v): min(self._examples.time_axes(v), default=None) for v in plan.graph.inputs
        }
        self._batch = self._find_batch()
        self._new_names: dict[ir.Value, str] = {}
        """The names that values take over once the offline nodes are gone."""

    def build(self) -> dict[str, Any]:
        """Rewrite the graph. Return the record of it, as `surgery.programs.streamed` reads it."""
        plan, walk, writer = self._plan, self._walk, self._writer
        given_lengths = self._open()
        for node, write in walk.work:
            writer.move_to(node)
            write(writer)
        writer.move_to(None)
        results = {value: stream.read(writer, Window(stream.delay)) for value, stream in plan.outputs.items()}
        results |= {value: writer.held[value] for value in plan.whole}
        results = {value: writer.op("Identity", each) for value, each in results.items()}
        lengths = self._output_lengths()
        writer.close_buffers()
        states = _needed(writer.states, [*results.values(), lengths])

        outputs = [self._expose(each, value) for value, each in results.items()]
        outputs += [lengths, *map(self._name_state, states, range(len(states)))]
        is_read = {value for node in ancestors(outputs) for value in reads(node)}
        taken = {old: new for old, new in writer.inputs.items() if new in is_read or old in walk.sources}
        first = self._replace_interface(taken, [given_lengths, *(each.input for each in states)], outputs)
        record = {
            "plan": self._description(taken, first, states, given_lengths, lengths),
            **self._timing(outputs),
        }
        self._take_over_names()
        return record

    def _open(self) -> ir.Value:
        """Make the step graph's inputs and its clock. Return the input for the lengths."""
        walk, writer = self._walk, self._writer
        writer.move_to(None, at_start=True)
        for value in (*walk.sources, *walk.held):
            own = ir.Value(name=writer.names.fresh(f"{value.name}_in"), const_value=value.const_value)
            own.type, own.shape = self._type(value), self._declared(value, walk.sources.get(value))
            writer.inputs[value] = own
            if not walk.first:
                self._new_names[own] = name_of(value)
            if value in walk.sources:
                writer.set_piece(walk.sources[value], own)
            else:
                writer.held[value] = own
        lengths = ir.Value(
            name=writer.names.fresh("input_lengths"), type=_INT64, shape=ir.Shape([len(walk.sources)])
        )
        writer.read_lengths(lengths, list(walk.sources.values()))
        if not walk.is_fixed:
            value, source = next(iter(walk.sources.items()))
            writer.steps = writer.op(
                "Div", writer.size(writer.inputs[value], source.axis), [int(source.stride)]
            )
        position = writer.state([Dim(1)], np.dtype(np.int64))
        writer.position = position.current
        position.next = writer.op("Add", position.current, writer.steps or [1])
        return lengths

    def _output_lengths(self) -> ir.Value:
        """Write the lengths that the outputs will have, or -1 if those of the inputs do not fit one another."""
        writer = self._writer
        each = [writer.length(stream.length) for stream in self._plan.outputs.values()]
        lengths = writer.op("Max", writer.shape(each), [0])
        for pair in self._walk.equal_lengths:
            fits = writer.op("Or", writer.op("Equal", *map(writer.length, pair)), writer.is_endless)
            lengths = writer.op("Where", fits, lengths, [-1])
        lengths.name, lengths.type = writer.names.fresh("output_lengths"), _INT64
        lengths.shape = ir.Shape([len(each)])
        return lengths

    def _expose(self, result: ir.Value, old: ir.Value) -> ir.Value:
        if result in self._new_names:  # two outputs are the same
            [result] = self._writer.ops("Identity", result, outputs=1)
        result.type, result.shape = self._type(old), self._declared(old, self._plan.outputs.get(old))
        self._new_names[result] = name_of(old)
        return result

    def _name_state(self, state: State, index: int) -> ir.Value:
        writer = self._writer
        [result] = writer.ops("Identity", state.next, outputs=1)
        state.input.name = writer.names.fresh(f"state_{index}")
        result.name = writer.names.fresh(f"next_state_{index}")
        state.input.shape = ir.Shape([None if dim.axes else dim.factor for dim in state.dims])
        assert state.input.dtype is not None
        result.type, result.shape = ir.TensorType(state.input.dtype), state.input.shape.copy()
        state.next = result
        return result

    def _type(self, value: ir.Value) -> ir.TensorType:
        return ir.TensorType(ir.DataType.from_numpy(self._examples.dtype(value)))

    def _declared(self, value: ir.Value, stream: Stream | None) -> ir.Shape:
        """Declare a port of either graph. A size that was the same in every example is fixed."""
        dims: list[Any] = [each[0] if len(set(each)) == 1 else None for each in self._examples.dims(value)]
        if stream is not None:
            stride = int(stream.stride)
            name = "later_steps" if stream.skipped else "steps"
            dims[stream.axis] = stride if self._walk.is_fixed else f"{stride}*{name}".removeprefix("1*")
        return ir.Shape(dims)

    def _replace_interface(
        self, taken: dict[ir.Value, ir.Value], inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
    ) -> dict[str, Any] | None:
        """Give the graph the inputs and outputs of both parts. Return the description of the first."""
        graph, plan = self._graph, self._plan
        results = [value for value in graph.outputs if value not in plan.outputs and value not in plan.whole]
        handed = [value for value in taken if not value.is_graph_input()]
        for value in (value for value in handed if value not in results):
            value.type, value.shape = self._type(value), self._declared(value, None)
        first_outputs = list(dict.fromkeys([*results, *handed]))
        is_read = {*first_outputs, *(value for node in ancestors(first_outputs) for value in reads(node))}
        first_inputs = [value for value in graph.inputs if value in is_read]
        graph.inputs[:] = [*first_inputs, *taken.values(), *inputs]
        graph.outputs[:] = [*first_outputs, *outputs]
        for value in (value for value in taken.values() if value.const_value is not None):
            graph.initializers.add(value)
        prune(graph)
        if not first_outputs:
            return None
        return {
            "file": "",
            "inputs": {name_of(value): self._examples.dtype(value).name for value in first_inputs},
            "results": [name_of(value) for value in results],
        }

    def _description(
        self,
        taken: dict[ir.Value, ir.Value],
        first: dict[str, Any] | None,
        states: Sequence[State],
        given_lengths: ir.Value,
        lengths: ir.Value,
    ) -> dict[str, Any]:
        plan, walk = self._plan, self._walk

        def port(old: ir.Value) -> dict[str, Any]:
            name = self._new_names.get(taken[old]) or name_of(taken[old])
            return {"name": name, "source": name_of(old), "type": self._examples.dtype(old).name}

        largest = max(
            stream.stride
            * math.prod(each[0] for each in self._examples.dims(stream.like))
            / self._frames(stream)
            for stream in walk.computed
        )
        return {
            "time_axes": self._time_axes,
            "batch": self._batch,
            "first": first,
            "inputs": [
                port(old)
                | {"axis": each.axis, "stride": int(each.stride), "shortest": walk.shortest[name_of(old)]}
                for old, each in walk.sources.items()
            ],
            "held": [port(old) for old in taken if old not in walk.sources],
            "outputs": [
                {"name": name_of(old), "type": self._examples.dtype(old).name, "shape": self._shape(each)}
                | _place(each)
                for old, each in plan.outputs.items()
            ],
            "whole": [name_of(value) for value in plan.whole],
            "state": [
                {
                    "input": name_of(each.input),
                    "output": name_of(each.next),
                    "type": each.input.dtype and each.input.dtype.numpy().name,
                    "shape": [1 if dim.axes else dim.factor for dim in each.dims],
                }
                for each in states
            ],
            "lengths": {"input": name_of(given_lengths), "output": name_of(lengths)},
            "steps": {
                "first": walk.first_piece,
                "lead": max(
                    (each.delay // each.stride + each.skipped for each in plan.outputs.values()), default=0
                ),
                "tail": plan.tail,
                "most": 1 if walk.is_fixed else max(int(_ELEMENTS_PER_PIECE / largest), 1),
                "is_fixed": walk.is_fixed,
            },
        }

    def _frames(self, stream: Stream) -> int:
        return max(self._examples.dims(stream.like)[stream.axis][0], 1)

    def _shape(self, stream: Stream) -> list[int | str]:
        dims = self._examples.dims(stream.like)
        return [
            "time" if axis == stream.axis else each[0] if len(set(each)) == 1 else "batch"
            for axis, each in enumerate(dims)
        ]

    def _find_batch(self) -> dict[str, Any] | None:
        for value in sorted(self._graph.inputs, key=lambda each: not self._examples.time_axes(each)):
            for axis, sizes in enumerate(self._examples.dims(value)):
                if len(set(sizes)) > 1 and axis not in self._examples.time_axes(value):
                    return {"input": name_of(value), "axis": axis}
        return None

    def _timing(self, outputs: Iterable[ir.Value]) -> dict[str, Any]:
        """Name each streamed value after its offline twin, and record its stride and delay so that the two compare."""
        walk, alive = self._walk, ancestors(outputs)
        groups: dict[str, dict[str, Any]] = {}
        noise, tail = {}, self._plan.tail
        for stream, piece in self._writer.pieces.items():
            old, is_free = stream.like, piece.producer() in alive and piece not in self._new_names
            if not is_free or stream.fold or walk.streams.get(old) is not stream:
                continue
            with suppress(Blocked):
                tail = max(tail, walk.steps_after_end(stream))
                is_output = old in self._plan.outputs
                self._new_names[piece] = name = (
                    self._writer.names.fresh(f"{old.name}_piece") if is_output else name_of(old)
                )
                place = _place(stream) | {"length": stream.length.formula}
                groups.setdefault(repr(place), place | {"names": []})["names"].append(name)
                if op(piece.producer()) in RANDOM_OPS:
                    noise[name] = self._shape(stream)
        return {"values": list(groups.values()), "noise": noise, "tail": tail}

    def _take_over_names(self) -> None:
        for value, name in self._new_names.items():
            value.name = name
        for old, new in self._writer.copies.items():
            if old.graph is None:
                new.name = old.name


def _place(stream: Stream) -> dict[str, int]:
    return {
        "axis": stream.axis,
        "stride": int(stream.stride),
        "delay": stream.delay,
        "skipped": stream.skipped,
    }


def _needed(states: Sequence[State], outputs: Sequence[ir.Value]) -> list[State]:
    """Keep the state that the outputs depend on, in this piece or a later one."""
    kept: list[State] = []
    while True:
        nodes = ancestors([*outputs, *(each.next for each in kept if each.next)])
        found = [each for each in states if not nodes.isdisjoint(each.input.consumers())]
        if len(found) == len(kept):
            return found
        kept = found
