"""Rules for reshapes and transposes."""

import onnx_ir as ir

from gsurg.passes._shared.axes import added_ones
from gsurg.surgery.graph.onnx.analysis.facts import Shape
from gsurg.surgery.graph.onnx.analysis.shapes import UNARY, permutation
from gsurg.surgery.graph.onnx.analysis.sizes import at_least
from gsurg.surgery.graph.onnx.graphs import attribute
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()
_VIEWS = ("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_LONGEST_CHAIN = 8  # how far a rule looks back, which keeps the pass linear on long chains


def _order(transpose: ir.Node, g: Editor) -> list[int] | None:
    rank = len(attribute(transpose, "perm") or g.shape(transpose.inputs[0]) or ())
    return permutation(transpose, rank) if rank else None


def _keeps_order(node: ir.Node, g: Editor) -> bool:
    """Tell whether a view keeps the order of the elements. A Transpose does if it moves only axes of size 1."""
    if node.op_type != "Transpose":
        return True
    shape, order = g.shape(node.inputs[0]), _order(node, g)
    if order is None:
        return shape == ()
    moved = [axis for axis in order if shape is None or shape[axis] != 1]
    return moved == sorted(moved)


@RULES.at("Transpose")
def merge_transposes(node: ir.Node, g: Editor) -> Replacement:
    order = _order(node, g)
    if order is not None and order == sorted(order):
        return node.inputs[0]
    inner = g.producer(node.inputs[0], "Transpose")
    if order is None or inner is None:
        return None
    first = permutation(inner, len(order))
    return g.op("Transpose", inner.inputs[0], perm=[first[axis] for axis in order])


@RULES.at("Transpose")
def transposes_around_activations(node: ir.Node, g: Editor) -> Replacement:
    between: list[ir.Node] = []
    value = node.inputs[0]
    while len(between) < _LONGEST_CHAIN and (inner := g.private_producer(value, *UNARY)):
        between.append(inner)
        value = inner.inputs[0]
    first, order = g.producer(value, "Transpose"), _order(node, g)
    if first is None or order is None:
        return None
    if [permutation(first, len(order))[axis] for axis in order] != sorted(order):
        return None
    value = first.inputs[0]
    for inner in reversed(between):
        value = g.copy(inner, value)
    return value


@RULES.at(_VIEWS)
def merge_views(node: ir.Node, g: Editor) -> Replacement:
    """Replace a chain of views that keeps the order of the elements by one node, or by none."""
    if not _keeps_order(node, g):
        return None
    sources = [node.inputs[0]]
    while (
        (inner := g.producer(sources[-1], *_VIEWS))
        and _keeps_order(inner, g)
        and len(sources) < _LONGEST_CHAIN
    ):
        sources.append(inner.inputs[0])
    target = g.shape(node.outputs[0])
    for source in reversed(sources):
        if target is not None and g.shape(source) == target:
            return source
    for source in sources[:0:-1]:
        if (view := _view(node, source, target, g)) is not None:
            return view
    return None


def _view(node: ir.Node, source: ir.Value | None, target: Shape | None, g: Editor) -> Replacement:
    shape = g.shape(source)
    if shape is not None and target is not None:
        if axes := added_ones(target, shape):
            return g.op("Unsqueeze", source, axes=axes)
        if axes := added_ones(shape, target):
            return g.op("Squeeze", source, axes=axes)
        if (entries := _constant_entries(shape, target)) is not None:
            return g.op("Reshape", source, entries)
    if node.op_type != "Reshape":
        return None
    # The root's own list serves for any source, unless it may copy a size from its input.
    listed = g.known.sizes(node.inputs[1])
    has_no_zero = listed is not None and all(size == -1 or at_least(size, 1) for size in listed)
    return g.copy(node, source, node.inputs[1]) if has_no_zero or attribute(node, "allowzero") else None


@RULES.at("Reshape")
def constant_reshape(node: ir.Node, g: Editor) -> Replacement:
    """Make a Reshape's sizes constant, with 0 for each that stays in place and -1 for one other."""
    shape, target = g.shape(node.inputs[0]), g.shape(node.outputs[0])
    if shape is None or target is None or g.small(node.inputs[1]) is not None:
        return None
    listed = g.known.sizes(node.inputs[1]) or []
    # With `allowzero`, onnxruntime infers a -1 beside an empty axis. Without it, that fails.
    keeps_inferred = -1 in listed and not attribute(node, "allowzero")
    entries = _constant_entries(shape, target, inferred=listed.index(-1) if keeps_inferred else None)
    if entries is not None:
        return g.op("Reshape", node.inputs[0], entries)
    for op_type, axes in (("Unsqueeze", added_ones(target, shape)), ("Squeeze", added_ones(shape, target))):
        if axes:
            return g.op(op_type, node.inputs[0], axes=axes)
    return None


def _constant_entries(shape: Shape, target: Shape, inferred: int | None = None) -> list[int] | None:
    """Spell `target` with 0 and -1. A -1 fails beside an empty axis, so it is new only where none can be."""
    entries = []
    for axis, size in enumerate(target):
        if isinstance(size, int) and size > 0:
            entries.append(size)
        elif axis < len(shape) and size == shape[axis]:
            entries.append(0)
        elif axis == inferred or all(at_least(other, 1) for i, other in enumerate(target) if i != axis):
            entries.append(-1)
        else:
            return None
    return entries if entries.count(-1) <= 1 else None
