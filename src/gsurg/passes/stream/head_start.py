"""Lets later layers skip the steps that hold only look-ahead, so that the first output comes sooner.

After a stack with much look-ahead, the first steps hold no frame of the clip. Where all that follows reads one
stream, the first piece drops those steps from it, and the rest of the graph runs on a clock that starts later.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from gsurg.passes.stream.values import ANY_DELAY, Stream, Tap
from gsurg.passes.stream.walk import Walk
from gsurg.passes.stream.work import multiplications
from gsurg.passes.stream.writer import Writer
from gsurg.surgery.graph.onnx.analysis.slices import TO_THE_END
from gsurg.surgery.graph.onnx.graphs import op, reads

FEWEST_STEPS, LEAST_WORK_PER_ELEMENT = 8, 1000
"""Dropping steps copies the stream in every piece. With fewer steps, or less work after it, that does not pay."""


class HeadStart:
    """Follows which streams are still to be read, as a walk goes through these nodes."""

    def __init__(self, nodes: Sequence[ir.Node], walk: Walk) -> None:
        self._walk = walk
        self._readers = Counter(value for node in nodes for value in _frames_read(node))
        self._open = set(walk.sources)
        self._work = sum(multiplications(node, walk.examples) for node in nodes)

    def after(self, node: ir.Node) -> None:
        walk = self._walk
        self._work -= multiplications(node, walk.examples)
        self._readers.subtract(_frames_read(node))
        made = (
            value
            for value in node.outputs
            if value in walk.streams and walk.streams[value].delay > ANY_DELAY // 2
        )
        self._open = {
            value for value in (*self._open, *made) if self._readers[value] or value.is_graph_output()
        }
        if len(self._open) != 1 or walk.is_fixed or walk.edges:
            return
        [value] = self._open
        stream, elements = walk.streams[value], math.prod(each[0] for each in walk.examples.dims(value))
        steps = stream.delay // stream.stride
        is_plain = stream in walk.computed and not stream.fold and stream.stride.denominator == 1
        if is_plain and steps >= FEWEST_STEPS and self._work >= LEAST_WORK_PER_ELEMENT * elements:
            walk.streams[value] = stream if value.is_graph_output() else _without_first(steps, stream, walk)


def _without_first(steps: int, x: Stream, walk: Walk) -> Stream:
    def write(writer: Writer, _: int) -> ir.Value:
        dropped = writer.start_later(steps)
        return writer.op(
            "Slice", writer.pieces[x], writer.op("Mul", dropped, [int(x.stride)]), [TO_THE_END], [x.axis]
        )

    walk.skipped += steps
    return walk.compute(replace(x, delay=int(x.delay - steps * x.stride), taps=[Tap(x)]), write)


def _frames_read(node: ir.Node) -> list[ir.Value]:
    return [] if op(node) in ("Shape", "Size") else reads(node)
