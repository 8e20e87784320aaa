"""Rules for branches that are always taken, and for sequences whose items are known."""

from collections.abc import Sequence

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.slices import TO_THE_END
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

BRANCH_RULES, RULES = RuleSet(), RuleSet()
_MOST_PIECES = 256  # a longer sequence is smaller as it is than as one value for each item
_READS_ITEMS = ("ConcatFromSequence", "SequenceAt", "SequenceLength")


@BRANCH_RULES.at("If")
def constant_branch(node: ir.Node, g: Editor) -> Replacement:
    condition = g.scalar(node.inputs[0])
    branch = attribute(node, "then_branch" if condition else "else_branch")
    return None if condition is None else g.take_over(branch)


@RULES.at("SplitToSequence")
def split_to_sequence(node: ir.Node, g: Editor) -> Replacement:
    """Turn SplitToSequence into Split, if the pieces are fixed in number and only read one by one."""
    x, sequence = node.inputs[0], node.outputs[0]
    sizes = _piece_sizes(node, g)
    is_only_read = all(op(user) in _READS_ITEMS for user in sequence.consumers())
    if not sizes or not is_only_read or sequence.is_graph_output():
        return None
    axis = attribute(node, "axis", 0)
    pieces = g.ops("Split", x, outputs=len(sizes), axis=axis, split=sizes)
    if operand(node, 1) is None and not attribute(node, "keepdims", 1):
        pieces = [g.op("Squeeze", piece, axes=[axis]) for piece in pieces]
    return g.op("SequenceConstruct", *pieces)


def _piece_sizes(node: ir.Node, g: Editor) -> list[int] | None:
    split = g.small(operand(node, 1))
    if split is not None and split.ndim == 1:
        return list(split.tolist())
    shape = g.shape(node.inputs[0])
    if shape is None or (split is None and operand(node, 1) is not None):
        return None
    size, each = shape[attribute(node, "axis", 0)], 1 if split is None else int(split)
    if not isinstance(size, int) or each < 1 or size > each * _MOST_PIECES:
        return None
    return [min(each, size - start) for start in range(0, size, each)]


@RULES.at("SequenceAt")
def piece_of_a_dynamic_split(node: ir.Node, g: Editor) -> Replacement:
    """Turn the piece at a fixed index into a Slice, however many pieces there are."""
    split, index = g.producer(node.inputs[0], "SplitToSequence"), g.scalar(node.inputs[1])
    if split is None or index is None or index < 0:
        return None
    x, axis, size = split.inputs[0], attribute(split, "axis", 0), operand(split, 1)
    if size is None and not attribute(split, "keepdims", 1):
        return g.op("Gather", x, g.integers(int(index)), axis=axis)
    each = 1 if size is None else g.scalar(size) if g.shape(size) == () else None
    if each is None:
        return None
    start, end = int(index * each), min(int((index + 1) * each), TO_THE_END)
    return g.slice(x, axis, start, end)


def _items(sequence: ir.Value | None, g: Editor) -> Sequence[ir.Value | None] | None:
    node = g.producer(sequence, "SequenceConstruct", "SequenceEmpty")
    return None if node is None else node.inputs


@RULES.at("SequenceAt")
def known_item(node: ir.Node, g: Editor) -> Replacement:
    items, index = _items(node.inputs[0], g), g.scalar(node.inputs[1])
    return items[int(index)] if items and index is not None and -len(items) <= index < len(items) else None


@RULES.at("SequenceLength")
def known_length(node: ir.Node, g: Editor) -> Replacement:
    items = _items(node.inputs[0], g)
    return None if items is None else g.integers(len(items))


@RULES.at("SequenceInsert")
def known_insertion(node: ir.Node, g: Editor) -> Replacement:
    items = _items(node.inputs[0], g)
    if items is None or len(items) >= _MOST_PIECES:
        return None
    index = len(items) if operand(node, 2) is None else g.scalar(node.inputs[2])
    if index is None or abs(index) > len(items):
        return None
    return g.op("SequenceConstruct", *items[: int(index)], node.inputs[1], *items[int(index) :])


@RULES.at("ConcatFromSequence")
def concat_known_items(node: ir.Node, g: Editor) -> Replacement:
    items, axis = _items(node.inputs[0], g), attribute(node, "axis")
    if not items or (attribute(node, "new_axis") and len(items) > 1):  # stacking would take a node an item
        return None
    if attribute(node, "new_axis"):
        return g.op("Unsqueeze", items[0], axes=[axis])
    return g.op("Concat", *items, axis=axis)
