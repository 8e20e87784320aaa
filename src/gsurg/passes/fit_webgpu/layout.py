"""Rules for the operators that only move elements."""

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import shapes, slices
from gsurg.surgery.graph.onnx.analysis.hazards import index_depth, may_be_empty, may_share_a_shader
from gsurg.surgery.graph.onnx.graphs import attribute, operand
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet

RULES = RuleSet()
MOST_OUTPUTS = 7
"""A shader binds eight buffers on most devices, and one is the input."""


def size_of(x: ir.Value | None, axis: int, g: Editor) -> ir.Value:
    """Write the size of an axis, counted from either end, as a list of one."""
    return g.op("Gather", g.op("Shape", x), [axis])


@RULES.at("Split")
def wide_split(node: ir.Node, g: Editor) -> Replacement:
    """Write a Split with more outputs than a shader can bind as one Slice for each."""
    x, axis, count = node.inputs[0], attribute(node, "axis", 0), len(node.outputs)
    if count <= MOST_OUTPUTS:
        return None
    if (sizes := operand(node, 1)) is None:
        each = g.op("Div", g.op("Add", size_of(x, axis, g), [count - 1]), [count])
        sizes = g.op("Expand", each, [count])
    ends = g.op("CumSum", sizes, g.integers(0))
    bounds = [g.integers([0]), *(g.slice(ends, 0, index, index + 1) for index in range(count))]
    return [g.op("Slice", x, bounds[index], bounds[index + 1], [axis]) for index in range(count)]


@RULES.at("Slice")
def reversing_slice(node: ir.Node, g: Editor) -> Replacement:
    """Pick the elements by their indices. Those are int64, whose Slice runs in wasm."""
    x, steps = node.inputs[0], g.known.integers(node, "steps", 4, [1])
    if steps is None or min(steps, default=1) > 0 or g.dtype(x) == ir.DataType.INT64:
        return None
    if (axes := g.known.integers(node, "axes", 3, range(len(steps)))) is None:
        raise Decline("its axes are computed")
    for index, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        start, end = (g.slice(bounds, 0, index, index + 1) for bounds in node.inputs[1:3])
        if step > 0:
            x = g.op("Slice", x, start, end, [axis], [step])
        else:
            every = g.op("Range", g.integers(0), g.op("Squeeze", size_of(x, axis, g)), g.integers(1))
            x = g.op("Gather", x, g.op("Slice", every, start, end, [0], [step]), axis=axis)
    return x


@RULES.at("Pad")
def pad_with_axes(node: ir.Node, g: Editor) -> Replacement:
    """Spell out the amounts for all axes, so that the Pad needs no `axes` input."""
    x, amounts = node.inputs[:2]
    if operand(node, 3) is None:
        return None
    if (axes := g.known.integers(node, "axes", 3)) is None or (shape := g.shape(x)) is None:
        raise Decline("its axes or its rank are not known")
    axes, rank = shapes.axes_of(axes, len(shape)), len(shape)
    # Each axis that is not named takes the zero after the given amounts.
    places = [
        side * len(axes) + axes.index(axis) if axis in axes else -1 for side in (0, 1) for axis in range(rank)
    ]
    return g.copy(node, x, g.op("Gather", g.op("Concat", amounts, [0], axis=0), places), operand(node, 2))


@RULES.at("GatherND")
def gather_of_nothing(node: ir.Node, g: Editor) -> Replacement:
    """Look rows up by one flat index, since Gather takes empty tensors."""
    if not may_be_empty(node.inputs[1], g.known):
        return None
    flat, rows, row = _flat_indices(node, g)
    return g.op("Gather", g.op("Reshape", node.inputs[0], g.sizes(rows, row)), flat)


@RULES.at("ScatterND")
def scatter_by_rows(node: ir.Node, g: Editor) -> Replacement:
    """Write rows of a matrix by one flat index, and always at least one, into a spare row that is then cut off."""
    data, indices, updates = node.inputs
    if not (may_be_empty(indices, g.known) or may_share_a_shader(node, g.known)):
        return None
    flat, rows, _ = _flat_indices(node, g)
    matrix = g.op("Flatten", data, axis=_depth(node, g))
    spare = g.slice(matrix, 0, 0, 1)
    places = g.op("Unsqueeze", g.op("Concat", g.op("Reshape", flat, [-1]), rows, axis=0), axes=[1])
    written = g.op("Concat", g.op("Reshape", updates, [-1]), g.op("Reshape", spare, [-1]), axis=0)
    written = g.op("Reshape", written, g.sizes(-1, size_of(matrix, 1, g)))
    result = g.copy(node, g.op("Concat", matrix, spare, axis=0), places, written)
    return g.op("Reshape", g.slice(result, 0, 0, -1), g.op("Shape", data))


def _flat_indices(node: ir.Node, g: Editor) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Merge the axes that the indices name. Return the indices into that axis, its size, and the later sizes."""
    data, indices = node.inputs[:2]
    flat, rows = g.integers(0), g.integers([1])
    for axis in range(depth := _depth(node, g)):
        size = size_of(data, axis, g)
        scalar, index = g.op("Squeeze", size), g.op("Gather", indices, g.integers(axis), axis=-1)
        flat = g.op("Add", g.op("Mul", flat, scalar), g.op("Mod", index, scalar))
        rows = g.op("Mul", rows, size)
    return flat, rows, g.slice(g.op("Shape", data), 0, depth, slices.TO_THE_END)


def _depth(node: ir.Node, g: Editor) -> int:
    if attribute(node, "batch_dims") or (depth := index_depth(node, g.known)) is None:
        raise Decline("it has batch axes, or the depth of its indices is not known")
    return depth
