"""Goes through a graph in order, and records for each node how it streams or why it cannot."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from gsurg.passes.stream.examples import TIME_RUNS, Examples, Series
from gsurg.passes.stream.length import Length, Size, apply, require
from gsurg.passes.stream.values import Blocked, Dim, Edge, Stream, Tap, Window

if TYPE_CHECKING:
    from gsurg.host.formula import Array
    from gsurg.passes.stream.rules.edges import Frames
    from gsurg.passes.stream.writer import Writer

_NEAR_STEPS, _FAR_STEPS = np.arange(1024), 1 << 30
"""The lengths of a clip, in steps, at which a stream's length is compared with its stride."""
_LARGEST_STRIDE = 10**5
"""The largest denominator tried when a measured stride is read as a fraction. Hop lengths are far smaller."""


class Rescale(Exception):
    """Two inputs meet, which shows that the strides of some were guessed wrong by this factor."""

    def __init__(self, variables: set[str], factor: Fraction) -> None:
        self.variables, self.factor = variables, factor


class Walk:
    """The state of one walk, and what the rules build their streams with."""

    def __init__(
        self, examples: Examples, first: set[ir.Node], strides: Mapping[str, Fraction], *, is_fixed: bool
    ) -> None:
        """`first` holds the first graph's nodes. With `is_fixed`, every piece is one step."""
        self.examples, self.first, self.is_fixed = examples, first, is_fixed
        self.strides = dict(strides)
        """The stride of each streamed input, by its name, which is also its length's variable."""
        self.shortest: dict[str, int] = {}
        self.sources: dict[ir.Value, Stream] = {}
        self.held: list[ir.Value] = []
        self.streams: dict[ir.Value, Stream] = {}
        self.edges: dict[ir.Value, Edge] = {}
        self.fillers: dict[ir.Value, tuple[Length, Frames]] = {}
        """Values that repeat one frame a few times, to bring a clip to a multiple: how often, and that frame."""
        self.sizes: dict[ir.Value, Array] = {}
        """The elements of each value that holds a length."""
        self.computed: dict[Stream, None] = {}
        self.silenced: dict[tuple[Stream, str], Stream] = {}
        """Streams with zeros outside the clip, by the stream and the ends that are masked."""
        self.work: list[tuple[ir.Node, Callable[[Writer], object]]] = []
        """What to write in place of each node, in order."""
        self.equal_lengths: list[tuple[Length, Length]] = []
        """The lengths of different inputs that the model needs to agree."""
        self.drifting: list[ir.Node] = []
        """The Resize nodes whose positions float32 rounds, and the more so the longer the clip or piece is."""
        self.blocked: dict[ir.Node, str] = {}
        self.first_piece = 1
        """The fewest steps in the first piece."""
        self.skipped = 0
        """How many of those the nodes so far have dropped; see `head_start`."""
        self.node: ir.Node
        self._tied: dict[str, set[str]] = {}

    def add_input(self, value: ir.Value) -> None:
        """Take in a value that the step graph gets from outside."""
        axes, name = self.examples.time_axes(value), str(value.name)
        if not axes:
            self.held.append(value)
        elif len(axes) == 1:
            self.strides.setdefault(name, self._guessed_stride(self.examples.dims(value)[axes[0]]))
            self.shortest[name], self._tied[name] = 0, {name}
            length = Length(name, self.shortest)
            source = self.compute(Stream(value, axes[0], self.strides[name], 0, length, _unread), None)
            self.sources[value] = self.streams[value] = source

    def _guessed_stride(self, sizes: Series) -> Fraction:
        """Guess an input's stride from how its length grew beside the earlier inputs'. `Rescale` corrects it."""
        slopes = []
        for source in self.sources.values():
            own = self.examples.dims(source.like)[source.axis]
            pairs = [(sizes[run] - sizes[0], own[run] - own[0]) for run in range(1, TIME_RUNS)]
            slopes.append(
                [source.stride * abs(Fraction(*pair)) for pair in pairs if all(pair)] or [Fraction(1)]
            )
            if len(set(slopes[-1])) == 1:
                return slopes[-1][0]
        slope = slopes[0][-1] if slopes else Fraction(1)
        return Fraction(round(slope)) if slope >= 1 else Fraction(1, round(1 / slope))

    def stream(self, value: ir.Value | None) -> Stream:
        """Return the stream of an operand along whose time axis the node works."""
        if value is None or value not in self.streams:
            raise Blocked("its length changes with the clip's, in a way that has no streaming rule")
        if self.streams[value].fold:
            raise Blocked("it works along an axis that mixes time with another")
        return self.streams[value]

    def require_held(self, *values: ir.Value | None) -> None:
        """Raise Blocked unless these operands are the same for every piece."""
        for value in filter(None, values):
            if value in self.streams or self.examples.time_axes(value):
                raise Blocked("a weight or a setting of it changes over time")
            if value in self.sizes:
                raise Blocked("it computes with the clip's length", value.producer())
            if value in self.edges:
                raise Blocked("it waits for the clip's first or last frames", value.producer())

    def compute(self, stream: Stream, write: Callable[[Writer, int], ir.Value] | None) -> Stream:
        """Make a stream that `write` computes once for each piece. It gets the delay, which may have been raised."""
        delay = self.earliest(stream)
        result = replace(
            stream,
            delay=delay,
            warmup=0,
            skipped=self.skipped,
            starts_silent=not delay,
            read=lambda writer, window: writer.buffered(result, window),
        )
        self.computed[result] = None
        if write is not None:
            self.then(lambda writer: writer.set_piece(result, write(writer, delay)))
        return result

    def then(self, write: Callable[[Writer], object]) -> None:
        self.work.append((self.node, write))

    def earliest(self, stream: Stream) -> int:
        """Return the least delay at which each frame of the stream falls into a piece, and is right there."""
        if self.is_fixed:
            return max(stream.delay, 0, math.ceil((stream.warmup - 1) * stream.stride))
        self.first_piece = max(self.first_piece, self.skipped + max(stream.warmup, 1))
        return max(stream.delay, 0)

    def within_clip(self, stream: Stream) -> int:
        """Return the least delay at which no frame after the stream's end comes before the input's end is known."""
        surplus = self.surplus(stream)
        if surplus[-1] < surplus[:-1].min():
            raise Blocked("its length stops growing with the clip's")
        return max(stream.delay, math.ceil(-surplus.min()))

    def steps_after_end(self, stream: Stream) -> int:
        """Count the steps after the input's last that bring the stream's last frame."""
        surplus = self.surplus(stream)
        if surplus[-1] > surplus[:-1].max():
            raise Blocked("it grows faster than the clip")
        return math.ceil((float(surplus.max()) + stream.delay) / stream.stride) + stream.skipped

    def surplus(self, stream: Stream) -> Array:
        """Compute by how much the stream is longer than its stride says, on clips of whole steps."""
        # While the strides are still fractions, only some numbers of steps are whole clips.
        unit = math.lcm(stream.stride.denominator, *(each.denominator for each in self.strides.values()))
        steps = np.append(_NEAR_STEPS, _FAR_STEPS).astype(float)
        clips = {name: steps * float(unit * each) for name, each in self.strides.items()}
        return np.asarray(stream.length.at(clips) - steps * float(unit * stream.stride))

    def stride_of(self, length: Length) -> Fraction:
        far = length.at({name: float(_FAR_STEPS * each) for name, each in self.strides.items()})
        stride = Fraction(float(far) / _FAR_STEPS).limit_denominator(_LARGEST_STRIDE)
        if stride <= 0:
            raise Blocked("its length stops growing with the clip's")
        return stride

    def aligned(self, streams: Sequence[Stream]) -> Stream:
        """Describe what operands that meet frame by frame have in common."""
        lead = min(streams, key=lambda each: each.is_generated)
        for other in streams:
            ours, theirs = (self._tied[min(each.length.variables)] for each in (lead, other))
            if other.stride != lead.stride and not self.blocked:  # after a blocker, the walk is done again
                if ours is not theirs:
                    raise Rescale(theirs, lead.stride / other.stride)
                raise Blocked("its operands advance at different rates")
            self._tied |= dict.fromkeys(ours | theirs, ours | theirs)
            if other.fold != lead.fold or (other.fold and other.delay != lead.delay):
                raise Blocked("it aligns its operands along an axis that mixes time with another")
            if other.length.variables != lead.length.variables:
                self.equal_lengths.append((lead.length, other.length))
            elif other.length != lead.length:  # on the shortest clips, a single frame would broadcast
                is_long = apply("greater", apply("min", lead.length, other.length), 1)
                require(apply("or", is_long, apply("equal", lead.length, other.length)))
        return replace(
            lead,
            delay=max(each.delay for each in streams),
            warmup=max(each.warmup for each in streams),
            is_finite=all(each.is_finite for each in streams),
            starts_silent=False,
        )

    def define(self, value: ir.Value, stream: Stream) -> None:
        """Record a node's output, once its length has proved to be the one that the examples show."""
        if self.examples.time_axes(value) != [stream.axis] or not isinstance(stream.length, Length):
            raise Blocked("it does not keep time on one axis")
        seen = np.divide(self.examples.dims(value)[stream.axis], stream.fold or 1)
        if not stream.length.is_whole or (self.in_examples(stream.length) != seen).any():
            raise Blocked("its length does not follow from the clip's in a way that gsurg can compute")
        self.streams[value] = (
            stream if stream.like is value else replace(stream, like=value, taps=[Tap(stream)])
        )

    def in_examples(self, length: Length) -> Array:
        sources = self.sources.items()
        return length.at({str(value.name): self.examples.dims(value)[each.axis] for value, each in sources})

    def length_seen(self, sizes: Series) -> Length | None:
        """Find a length that has these sizes in the examples, as a multiple of an input's and an offset."""
        for source in self.sources.values():
            own = np.array(self.examples.dims(source.like)[source.axis])
            longest = int(own.argmax())
            gain = (sizes[longest] - sizes[0]) // max(int(own[longest] - own[0]), 1)
            if gain > 0 and len(offsets := set((sizes - gain * own).tolist())) == 1:
                found: Length = source.length * gain + offsets.pop()
                return found
        return None

    def dim(self, sizes: Series) -> Dim:
        """Express a size that is not time by the sizes of the step graph's inputs."""
        if len(set(sizes)) == 1:
            return Dim(sizes[0])
        dynamic = {
            own: (value, axis)
            for value in reversed([*self.sources, *self.held])
            for axis, own in enumerate(self.examples.dims(value))
            if len(set(own)) > 1 and len(set(own[:TIME_RUNS])) == 1
        }
        for chosen in (
            *itertools.combinations(dynamic, 1),
            *itertools.combinations_with_replacement(dynamic, 2),
        ):
            factors = set(np.divide(sizes, np.prod(chosen, 0)).tolist())
            if len(factors) == 1 and min(factors).is_integer():
                return Dim(int(min(factors)), tuple(dynamic[each] for each in chosen))
        raise Blocked("one of its sizes depends on data")

    def dims(self, value: ir.Value, time: Any = None) -> list[Any]:
        """List a value's sizes, with `time` in place of its length."""
        axes = self.examples.time_axes(value)
        return [
            time if axis in axes else self.dim(each) for axis, each in enumerate(self.examples.dims(value))
        ]

    def elements(self, value: ir.Value | None) -> Array | None:
        """Return the elements of a small tensor of sizes: numbers, lengths, or None for any other size."""
        if value is None or value in self.sizes:
            return None if value is None else self.sizes[value]
        contents = self.examples.contents(value)
        if value in self.streams or value in self.edges or contents is None:
            return None
        if len({each.shape for each in contents}) > 1:
            return None
        result = np.empty(contents[0].size, object)
        for index, series in enumerate(zip(*(each.ravel().tolist() for each in contents), strict=True)):
            # The examples cannot show that what a user feeds in is always the same, or always a length.
            is_data = value in self.examples.from_data
            if len(set(series)) == 1:
                result[index] = None if is_data else series[0]
            elif not is_data or value.producer() in self.first:
                result[index] = self.length_seen(series)
        return result.reshape(contents[0].shape)

    def numbers(self, value: ir.Value | None, what: str) -> list[Any]:
        """Return the elements of an operand as numbers and lengths, or raise Blocked."""
        found = self.elements(value)
        if found is None or any(not isinstance(each, Size) for each in found.flat):
            raise Blocked(f"its {what} depend on data")
        return list(found.flat)


def _unread(writer: Writer, window: Window) -> ir.Value:
    raise AssertionError("`Walk.compute` replaces this")
