"""Measures which input frames an output frame depends on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gsurg.host.formula import Array
from gsurg.passes.stream.values import Stream


@dataclass(frozen=True)
class Reach:
    """In frames of the input. It holds away from the clip's edges."""

    receptive_field: int | None
    """None if it goes back to the clip's start, as through a recurrent layer."""
    look_ahead: int
    """How many frames after a step's own its output needs."""


def measure(outputs: Sequence[Stream], source: Stream) -> Reach | None:
    """Return None if no output depends on `source`."""
    fields, aheads = [], []
    for output in outputs:
        frames = np.arange(math.ceil(output.stride), dtype=float)
        if (span := _spans(output, frames).get(source)) is not None:
            fields.append((span[1] - span[0]).max() + 1)
            aheads.append(span[1].max() + 1 - int(source.stride))
    if not fields:
        return None
    return Reach(int(max(fields)) if np.isfinite(max(fields)) else None, max(int(max(aheads)), 0))


def _spans(output: Stream, frames: Array) -> dict[Stream, tuple[Array, Array]]:
    """Find for each of these frames the first and last that it depends on, in every earlier stream."""
    spans = {output: (frames, frames)}
    for stream in _from_last(output):
        first, last = spans[stream]
        for tap in stream.taps:
            low, high = (
                np.floor((first * tap.up + tap.first) / tap.down),
                (last * tap.up + tap.last) // tap.down,
            )
            known = spans.get(tap.source, (low, high))
            spans[tap.source] = np.minimum(low, known[0]), np.maximum(high, known[1])
    return spans


def _from_last(output: Stream) -> list[Stream]:
    """Sort the streams that an output depends on so that each precedes its sources."""
    order, seen, stack = [], {output}, [(output, iter(output.taps))]
    while stack:
        stream, taps = stack[-1]
        if (tap := next(taps, None)) is None:
            order.append(stream)
            stack.pop()
        elif tap.source not in seen:
            seen.add(tap.source)
            stack.append((tap.source, iter(tap.source.taps)))
    return order[::-1]
