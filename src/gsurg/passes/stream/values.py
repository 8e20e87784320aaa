"""What the walk over a graph knows about a value that depends on time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

import onnx_ir as ir

from gsurg.passes.stream.length import Length

if TYPE_CHECKING:
    from gsurg.passes.stream.examples import Series
    from gsurg.passes.stream.writer import Writer


class Blocked(Exception):
    """A node cannot stream. `culprit` is an earlier node that should run in the first graph in its place."""

    def __init__(self, reason: str, culprit: ir.Node | None = None) -> None:
        super().__init__(reason)
        self.culprit = culprit


class Window(NamedTuple):
    """The frames that a piece brings, `delay` frames late, with the `history` frames before them."""

    delay: int
    history: int = 0

    def later(self, frames: int) -> Window:
        return Window(self.delay + frames, self.history)


class Tap(NamedTuple):
    """Frame `j` of a stream depends on frames `(j * up + first) // down` to `(j * up + last) // down` of `source`."""

    source: Stream
    first: float = 0
    last: float = 0
    up: int = 1
    down: int = 1


@dataclass(eq=False, frozen=True)
class Stream:
    """A value with a time axis. A computed one keeps its past in state; any other is a view, as padding is."""

    like: ir.Value
    """A value of the offline graph that has its type, and its shape apart from time."""
    axis: int
    stride: Fraction
    """The frames in one step."""
    delay: int
    """The frames by which it lags the input. Padding in front lowers that, and can make a view's negative."""
    length: Length
    read: Callable[[Writer, Window], ir.Value]
    taps: Sequence[Tap] = ()
    warmup: int = 0
    """The steps that must have run before its first frames are right, since padding copies them from later ones."""
    skipped: int = 0
    """The steps that its first piece lacks."""
    fold: Series | None = None
    """Set if its axis holds several rows one after another, as after a reshape of [batch, time] to one axis."""
    is_finite: bool = True
    """Whether the frames outside the clip are sure to be finite, so that multiplying by 0 masks them."""
    starts_silent: bool = False
    """Whether the frames before the clip read as zeros."""
    is_generated: bool = False
    """Whether it depends on the position in time alone, and on no streamed data."""


@dataclass(frozen=True)
class Edge:
    """A value without a time axis that comes from the first or last frames of streams, and is right only later."""

    warmup: int = 0
    """The steps after which the first frames have come."""
    ends: tuple[Stream, ...] = ()
    """The streams whose last frames it needs, each with the delay at which they are read."""


class Dim(NamedTuple):
    """A size other than time: a number, times the sizes of some axes of the step graph's inputs."""

    factor: int
    axes: tuple[tuple[ir.Value, int], ...] = ()


ANY_DELAY = -(1 << 24)
"""The delay of a stream that can be generated for any window."""
