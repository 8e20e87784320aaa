"""Rules that shorten arithmetic on dynamic shapes. What is constant, the engine folds."""

import itertools

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.sizes import Size, Symbolic
from gsurg.surgery.graph.onnx.graphs import attribute
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()
_REARRANGING = ("Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze", "Where")


def _listed(node: ir.Node, g: Editor) -> list[Size] | None:
    content = g.known[node.outputs[0]].content
    return list(content) if content is not None and content.ndim == 1 and content.size else None


@RULES.at("Concat", _REARRANGING)
def run_of_dimensions(node: ir.Node, g: Editor) -> Replacement:
    """Read sizes that are neighbouring axes of some tensor with one Shape node."""
    sizes = _listed(node, g) if g.opset >= 15 else None
    for offset, size in enumerate(sizes or ()):
        if sizes and (found := g.sweep.measured.get(size)) and g.is_alive(found[0]):
            tensor, start = found[0], found[1] - offset
            if start >= 0 and (g.shape(tensor) or ())[start : start + len(sizes)] == tuple(sizes):
                return g.op("Shape", tensor, start=start, end=start + len(sizes))
    return None


@RULES.at(_REARRANGING)
def list_from_its_elements(node: ir.Node, g: Editor) -> Replacement:
    """Build a list with one Concat, where the legacy exporter shuffles pad amounts through six nodes."""
    sizes = _listed(node, g)
    if sizes is None or len(sizes) < 2 or g.producer(node.inputs[0], "Shape"):
        return None
    if not all(g.holder((1,), [size]) for size in sizes if isinstance(size, Symbolic)):
        return None
    pieces: list[ir.Value | None] = []
    for is_symbolic, group in itertools.groupby(sizes, lambda size: isinstance(size, Symbolic)):
        run = list(group)
        pieces += [g.holder((1,), [size]) for size in run] if is_symbolic else [g.integers(run)]
    return g.op("Concat", *pieces, axis=0)


@RULES.at("Reshape", "Unsqueeze")
def gather_a_list(node: ir.Node, g: Editor) -> Replacement:
    """Turn a Gather of a scalar index, whose axis is then put back, into a Gather of a list of one."""
    gather = g.private_producer(node.inputs[0], "Gather")
    if gather is None or g.shape(gather.inputs[1]) != () or (index := g.small(gather.inputs[1])) is None:
        return None
    source = g.shape(gather.inputs[0])
    if source is None:
        return None
    expected = list(source)
    expected[attribute(gather, "axis", 0)] = 1
    if g.shape(node.outputs[0]) != tuple(expected):
        return None
    return g.copy(gather, gather.inputs[0], g.constant(index.reshape(1)))


@RULES.at("Expand")
def constant_expansion(node: ir.Node, g: Editor) -> Replacement:
    """Make an Expand's sizes constant, by asking for 1 wherever the input already has the size."""
    shape, sizes = g.shape(node.inputs[0]), g.known.sizes(node.inputs[1])
    if shape is None or sizes is None or g.small(node.inputs[1]) is not None:
        return None
    had = ((1,) * len(sizes) + shape)[len(shape) :]
    wanted = [1 if size == own else size for size, own in zip(sizes, had, strict=True)]
    if any(isinstance(size, Symbolic) for size in wanted):
        return None
    return g.op("Expand", node.inputs[0], g.integers(wanted))
