"""Reads a Slice's arguments, and works out how many elements they select."""

from typing import NamedTuple

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.facts import Knowledge
from gsurg.surgery.graph.onnx.analysis.sizes import Size, at_least, floor_divide, unknown

TO_THE_END = 2**63 - 1
_BEYOND_ANY_SIZE = 2**31 - 1  # exporters write this for "to the end" too


class Cut(NamedTuple):
    start: Size
    end: Size
    step: int

    def runs_to_the_end(self, size: Size | None) -> bool:
        is_past = isinstance(size, int) and at_least(self.end, size)
        return self.step > 0 and (self.end == size or _is_far(self.end) or is_past)

    def takes_all(self, size: Size | None) -> bool:
        return self.start == 0 and self.step == 1 and self.runs_to_the_end(size)


def cuts(node: ir.Node, known: Knowledge) -> dict[int, Cut] | None:
    """Return a Slice's bounds by axis, with axes counted from the front if the rank is known."""
    starts, ends = known.argument(node, "starts", 1), known.argument(node, "ends", 2)
    if starts is None or ends is None:
        return None
    axes = known.integers(node, "axes", 3, range(len(starts)))
    steps = known.integers(node, "steps", 4, [1] * len(starts))
    if axes is None or steps is None or 0 in steps:
        return None
    if (shape := known.shape(node.inputs[0])) is not None:
        axes = [range(len(shape))[axis] for axis in axes]
    found = dict(zip(axes, map(Cut._make, zip(starts, ends, steps, strict=True)), strict=True))
    # onnxruntime reads a far end with a negative step as "to the front"; the spec selects nothing.
    disputed = any(cut.step < 0 and _is_far(cut.end) for cut in found.values())
    return None if disputed or len(found) < len(axes) else found


def selected(size: int, start: int, end: int, step: int) -> range:
    """Clamp bounds as ONNX does, which differs from Python for a negative step that starts before the front."""
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def length(size: Size, cut: Cut, known: Knowledge) -> Size:
    if isinstance(size, int) and isinstance(cut.start, int) and isinstance(cut.end, int):
        return len(selected(size, cut.start, cut.end, cut.step))
    if cut.step == -1 and cut.start == -1 and isinstance(cut.end, int) and _is_far(-cut.end):
        return size
    start, end = (_position(bound, size, known) for bound in (cut.start, cut.end))
    if cut.step > 0 and start is not None and end is not None and known.not_negative(end - start):
        return floor_divide(end - start + cut.step - 1, cut.step)
    return unknown("slice", size, cut)


def _position(bound: Size, size: Size, known: Knowledge) -> Size | None:
    """Return the index at which a bound lands, if it is certain whether it gets clamped."""
    if _is_far(bound) or (known.not_negative(bound) and known.not_negative(bound - size)):
        return size
    position = bound + size if at_least(-bound, 1) else bound if known.not_negative(bound) else None
    inside = position is not None and known.not_negative(position) and known.not_negative(size - position)
    return position if inside else None


def _is_far(bound: Size) -> bool:
    return isinstance(bound, int) and bound >= _BEYOND_ANY_SIZE
