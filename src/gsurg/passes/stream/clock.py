"""Writes the arithmetic that says where a piece lies in the clip."""

from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes.stream.length import Length, Size
from gsurg.passes.stream.values import Stream, Window
from gsurg.surgery.graph.onnx.builder import Builder, Input
from gsurg.surgery.graph.onnx.graphs import name_of

_ENDLESS_STEPS = 1 << 36
"""Stands for the length of a clip that has not ended: six weeks of single samples at 16 kHz."""
_FAR = 1 << 30
"""Distances within a piece are int32, which GPUs have. Any larger one means the same as this."""
_OPERATORS = {"add": "Add", "sub": "Sub", "mul": "Mul", "min": "Min", "max": "Max"}
INT32, INT64 = int(ir.DataType.INT32), int(ir.DataType.INT64)


class Clock(Builder):
    """A builder that writes each distinct node and constant once, since layers ask for the same masks."""

    def __init__(self, graph: ir.Graph) -> None:
        super().__init__(graph)
        self._written: dict[Hashable, ir.Value] = {}
        self.steps: ir.Value | None = None
        """The number of steps in this piece, or None if that is always one."""
        self.position: ir.Value
        """The number of steps before this piece."""
        self.is_endless: ir.Value
        """Whether the clip's end is not known yet."""
        self._lengths: dict[str, ir.Value] = {}

    def move_to(self, node: ir.Node | None, *, at_start: bool = False) -> None:
        """Go on in front of a node of the offline graph and as a part of its module, or else at an end."""
        self._next = next(iter(self.graph), None) if at_start else node
        self._metadata = node.metadata_props if node else {}
        self.named(f"{node.name or name_of(node.outputs[0])}_stream" if node else "stream")

    def op(self, operator: str, *inputs: Input, **attributes: Any) -> ir.Value:
        values = [self._value(each) for each in inputs]
        if (key := (operator, *values, repr(attributes))) not in self._written:
            self._written[key] = super().op(operator, *values, **attributes)
        return self._written[key]

    def _store(self, tensor: ir.TensorProtocol) -> ir.Value:
        if (key := (tensor.dtype, *tensor.shape.numpy(), tensor.tobytes())) not in self._written:
            self._written[key] = self.initializer(tensor, self.names.fresh("stream_constant"))
        return self._written[key]

    def read_lengths(self, given: ir.Value, sources: Sequence[Stream]) -> None:
        """Take the lengths of the streamed inputs, which are negative until the clip has ended."""
        endless = [_ENDLESS_STEPS * int(each.stride) for each in sources]
        self.is_endless = self.op("Less", self.op("Gather", given, [0]), [0])
        known = self.op("Where", self.is_endless, endless, given)
        for index, source in enumerate(sources):
            self._lengths[source.length.formula] = self.op("Gather", known, [index]) if sources[1:] else known

    def start_later(self, steps: int) -> ir.Value:
        """Go on with a clock whose first piece is shorter by these steps. Return how many this piece loses."""
        dropped = self.op("Sub", [steps], self.op("Min", self.position, [steps]))
        self.steps = self.op("Sub", self.steps, dropped)
        self.position = self.op("Max", self.op("Sub", self.position, [steps]), [0])
        return dropped

    def is_first_piece(self) -> ir.Value:
        return self.op("Squeeze", self.op("Equal", self.position, [0]))

    def length(self, size: Size) -> ir.Value:
        return self._formula(size.formula if isinstance(size, Length) else size)

    def _formula(self, formula: Any) -> ir.Value:
        match formula:
            case ["ceil", ["div", a, b]]:
                return self._formula(["floor", ["div", ["add", a, ["sub", b, 1]], b]])
            case [_, ["div", a, b]]:
                return self.op("Div", self._formula(a), self._formula(b))
            case [function, a, b]:
                return self.op(_OPERATORS[function], self._formula(a), self._formula(b))
        return self._lengths[formula] if isinstance(formula, str) else self.integers([formula])

    def count(self, stride: Fraction, history: int = 0) -> ir.Value:
        """Write the number of frames in a window."""
        if self.steps is None:
            return self.integers([int(stride) + history])
        frames = self.steps if stride == 1 else self.op("Mul", self.steps, [int(stride)])
        return self.op("Add", frames, [history]) if history else frames

    def passed(self, stride: Fraction) -> ir.Value:
        """Write the number of frames that earlier pieces brought."""
        return self.position if stride == 1 else self.op("Mul", self.position, [int(stride)])

    def ramp(self, stride: Fraction, window: Window) -> ir.Value:
        """Write the positions of a window's frames, counted from `passed`."""
        first = -window.delay - window.history
        if self.steps is None:
            return self.constant(np.arange(first, int(stride) - window.delay, dtype=np.int32))
        end = self.op("Squeeze", self.op("Cast", self.count(stride, -window.delay), to=INT32))
        return self.op("Range", np.array(first, np.int32), end, np.array(1, np.int32))

    def distance(self, stride: Fraction, place: Size) -> ir.Value:
        """Write a position of the clip, counted from `passed`."""
        ahead = self.op("Sub", self.length(place), self.passed(stride))
        return self.op("Cast", self.clip(ahead, -_FAR, _FAR, np.int64), to=INT32)

    def precedes(self, stream: Stream, window: Window, place: Size) -> ir.Value:
        """Write for each frame of a window whether it comes before a position."""
        return self.op("Less", self.ramp(stream.stride, window), self.distance(stream.stride, place))

    def since(self, stream: Stream, window: Window, place: Size) -> ir.Value:
        """Write for each frame of a window how far it lies after a position."""
        return self.op("Sub", self.ramp(stream.stride, window), self.distance(stream.stride, place))

    def positions(self, stream: Stream, window: Window) -> ir.Value:
        """Write the positions of a window's frames in the clip. Those outside it get the nearest one's."""
        ramp = self.op("Cast", self.ramp(stream.stride, window), to=INT64)
        found = self.op("Add", ramp, self.passed(stream.stride))
        return self.op("Max", self.op("Min", found, self.length(stream.length - 1)), [0])

    def clip(self, x: ir.Value, low: int, high: int | ir.Value, dtype: type = np.int32) -> ir.Value:
        limit: Input = high if isinstance(high, ir.Value) else np.array([high], dtype)
        return self.op("Max", self.op("Min", x, limit), np.array([low], dtype))
