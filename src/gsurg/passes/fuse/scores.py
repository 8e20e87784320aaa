"""Reads the input of an attention's softmax as `scale * queries @ keys + bias`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx_ir as ir

from gsurg.passes.fuse.editing import Operand
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor

_ABSORBS_ANY_SCORE = -1e20  # in float32, adding a score of up to 1e12 leaves it as it is
_MOST_STEPS = 6  # enough for the product, a scale and a few masks


@dataclass(frozen=True)
class Scores:
    queries: Operand
    transposed_keys: Operand
    scale: float
    masks: tuple[Operand, ...] = ()
    """The tensors that the bias is made of."""
    write_bias: Callable[[], Operand] = lambda: None
    """Writes the bias. It is called only once the whole attention is known to fuse."""


def read(value: Operand, g: Editor, steps: int = _MOST_STEPS) -> Scores | None:
    node = g.private_producer(value, "MatMul", "Add", "Sub", "Mul", "Div", "Where") if steps else None
    if node is None:
        return None
    if node.op_type == "MatMul":
        (queries, first), (keys, second) = (unscaled(each, g) for each in node.inputs)
        return Scores(queries, keys, first * second) if g.known[keys].tensor is None else None
    if node.op_type == "Where":
        return _filled(node, g, steps)
    for scores, other in g.either_order(node):
        if (inner := read(scores, g, steps - 1)) is not None:
            return (_shifted if node.op_type in ("Add", "Sub") else _scaled)(inner, node, other, g)
    return None


def unscaled(value: Operand, g: Editor) -> tuple[Operand, float]:
    """Return the value without the constant factors that were applied last, and their product."""
    if node := g.producer(value, "Mul", "Div"):
        for x, other in g.either_order(node):
            if (factor := g.scalar(other)) and g.keeps_shape(node, x):
                source, inner = unscaled(x, g)
                return source, inner * (factor if node.op_type == "Mul" else 1 / factor)
    return value, 1.0


def _shifted(inner: Scores, node: ir.Node, mask: Operand, g: Editor) -> Scores:
    def write() -> Operand:
        if (bias := inner.write_bias()) is not None:
            return g.op(node.op_type, bias, mask)
        return mask if node.op_type == "Add" else g.op("Neg", mask)

    return replace(inner, masks=(*inner.masks, mask), write_bias=write)


def _scaled(inner: Scores, node: ir.Node, other: Operand, g: Editor) -> Scores:
    factor = g.scalar(other)
    if not factor:
        raise Decline("its scores are multiplied by something other than one constant")

    def write() -> Operand:
        bias = inner.write_bias()
        return None if bias is None else g.op(node.op_type, bias, g.floats(factor))

    scale = inner.scale * (factor if node.op_type == "Mul" else 1 / factor)
    return replace(inner, scale=scale, write_bias=write)


def _filled(node: ir.Node, g: Editor, steps: int) -> Scores | None:
    """Read a masked_fill, which equals adding the fill only if that is so large that it rounds the score away."""
    condition, *branches = node.inputs
    side = 0 if g.scalar(branches[0]) is None else 1  # the branch that has the scores
    inner, fill = read(branches[side], g, steps - 1), g.scalar(branches[1 - side])
    if inner is None:
        return None
    if fill is None or fill > _ABSORBS_ANY_SCORE:
        raise Decline("its mask replaces scores by a value that is too small to be added instead")

    def write() -> Operand:
        choices = [inner.write_bias() or g.floats(0), g.floats(fill)]
        return g.op("Where", condition, choices[side], choices[1 - side])

    return replace(inner, masks=(*inner.masks, condition), write_bias=write)
