"""Rules for slices. Bounds are clamped, so two slices merge only if they clamp alike at every size."""

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.sizes import Size, Symbolic
from gsurg.surgery.graph.onnx.analysis.slices import TO_THE_END, Cut, cuts, selected
from gsurg.surgery.graph.onnx.graphs import op
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()
_MOST_SIBLINGS = 64  # each slice of a value looks at all the others, which takes quadratic time


def fixed_cuts(node: ir.Node, g: Editor) -> dict[int, Cut] | None:
    """Return the bounds on each axis that the Slice shortens, if they can all be written as constants."""
    found, shape = cuts(node, g.known), g.shape(node.inputs[0])
    if found is None or (shape is None and min(found, default=0) < 0 and len(found) > 1):
        return None
    fixed = {}
    for axis, cut in found.items():
        size = None if shape is None else shape[axis]
        if not cut.takes_all(size):
            end = TO_THE_END if cut.runs_to_the_end(size) else _from_the_back(cut.end, size, g)
            fixed[axis] = Cut(_from_the_back(cut.start, size, g), end, cut.step)
    return None if any(isinstance(bound, Symbolic) for cut in fixed.values() for bound in cut) else fixed


def fixed_span(node: ir.Node, g: Editor) -> tuple[int, range] | None:
    """Return the axis and the indices taken, for a Slice with step 1 of one axis whose size is fixed."""
    found, shape = fixed_cuts(node, g), g.shape(node.inputs[0])
    if not found or shape is None or len(found) > 1:
        return None
    [(axis, cut)] = found.items()
    match shape[axis], cut:
        case int(size), Cut(int(start), int(end), 1):
            return axis, selected(size, start, end, 1)
    return None


def _from_the_back(bound: Size, size: Size | None, g: Editor) -> Size:
    """Write a bound such as `n - 3` as -3, if it cannot be negative itself."""
    offset = bound - size if isinstance(bound, Symbolic) and size is not None else 0
    return offset if isinstance(offset, int) and offset < 0 and g.known.not_negative(bound) else bound


def _write(x: ir.Value | None, fixed: dict[int, Cut], g: Editor) -> Replacement:
    starts, ends, steps = zip(*fixed.values(), strict=True)
    return g.op(
        "Slice", x, starts=starts, ends=ends, axes=list(fixed), steps=None if set(steps) == {1} else steps
    )


@RULES.at("Slice")
def constant_slice(node: ir.Node, g: Editor) -> Replacement:
    fixed = fixed_cuts(node, g)
    if fixed == {}:
        return node.inputs[0]
    is_computed = any(value is not None and g.small(value) is None for value in node.inputs[1:])
    return _write(node.inputs[0], fixed, g) if fixed and is_computed else None


@RULES.at("Slice")
def merge_slices(node: ir.Node, g: Editor) -> Replacement:
    inner = g.private_producer(node.inputs[0], "Slice")
    first, second = inner and fixed_cuts(inner, g), fixed_cuts(node, g)
    if inner is None or not first or not second:
        return None
    shape = g.shape(inner.inputs[0])
    if shape is None and min(*first, *second) < 0:
        return None
    merged = dict(first)
    for axis, cut in second.items():
        both = _compose(first[axis], cut, shape and shape[axis]) if axis in first else cut
        if both is None:
            return None
        merged[axis] = both
    return _write(inner.inputs[0], merged, g)


def _compose(first: Cut, second: Cut, size: object) -> Cut | None:
    match size, first, second:
        case int(size), Cut(int(a), int(b), step), Cut(int(c), int(d), other):
            outer = selected(size, a, b, step)
            picks = selected(len(outer), c, d, other)
            if not picks:
                return Cut(0, 0, 1)
            start, step = outer[picks[0]], step * other if len(picks) > 1 else 1
            end = outer[picks[-1]] + (1 if step > 0 else -1)
            return Cut(start, end if end >= 0 else -size - 1, step)
        case _, Cut(int(a), int(b), 1), Cut(int(c), int(d), 1) if a >= 0 and c >= 0 and a + c < TO_THE_END:
            if d == TO_THE_END:
                return Cut(a + c, b, 1)
            if d >= 0 and b >= 0:
                return Cut(a + c, min(b, a + d), 1)
            if d < 0 and (b < 0 or b == TO_THE_END):
                return Cut(a + c, max(d + min(b, 0), -TO_THE_END), 1)
    return None


@RULES.at("Slice")
def slices_to_split(node: ir.Node, g: Editor) -> Replacement:
    """Turn slices that divide an axis among them into one Split."""
    x, span = node.inputs[0], fixed_span(node, g)
    if x is None or span is None or not span[1] or g.known[x].tensor:
        return None
    if len(users := x.consumers()) > _MOST_SIBLINGS:
        return None
    axis, by_start = span[0], {span[1].start: (node, span[1])}
    for other in users:
        is_later = other is not node and other.graph is node.graph and other not in g.sweep.visited
        found = fixed_span(other, g) if is_later and op(other) == "Slice" and other.inputs[0] is x else None
        if found and found[0] == axis and found[1]:
            by_start.setdefault(found[1].start, (other, found[1]))

    pieces, end = [], 0
    while end in by_start:
        pieces.append(by_start[end])
        end = by_start[end][1].stop
    nodes = [piece for piece, _ in pieces]
    if len(pieces) < 2 or end != (g.shape(x) or ())[axis] or node not in nodes:
        return None
    parts = g.ops("Split", x, outputs=len(pieces), axis=axis, split=[len(taken) for _, taken in pieces])
    outputs = dict(zip(nodes, parts, strict=True))
    own = outputs.pop(node)
    g.also_replaced += outputs.items()
    return own
