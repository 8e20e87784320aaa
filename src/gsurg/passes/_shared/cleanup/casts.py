"""Rules for casts. One in a chain goes only if it loses nothing, since rounding is often its purpose."""

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import attribute
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet
from gsurg.surgery.graph.onnx.rewrite.folding import cast_like_a_known_type

RULES = RuleSet()
RULES.at("CastLike")(cast_like_a_known_type)
_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_PLAIN = frozenset(ir.DataType[name] for name in ("BOOL", "FLOAT16", "FLOAT", "DOUBLE", *_INTEGERS))


@RULES.at("Cast")
def cast_to_the_same_type(node: ir.Node, g: Editor) -> Replacement:
    return node.inputs[0] if g.dtype(node.inputs[0]) == attribute(node, "to") else None


@RULES.at("Cast")
def merge_casts(node: ir.Node, g: Editor) -> Replacement:
    inner = g.producer(node.inputs[0], "Cast")
    if inner is None:
        return None
    first, middle, last = g.dtype(inner.inputs[0]), g.dtype(node.inputs[0]), g.dtype(node.outputs[0])
    if first is None or middle is None or last is None or not _holds(middle, first):
        return None
    # Cast to an integer type that is too small, an integer wraps, but a float is undefined.
    same_way = last.is_floating_point() or _holds(last, first) or first.is_integer() == middle.is_integer()
    return g.copy(node, inner.inputs[0]) if same_way and (last in _PLAIN or last == first) else None


def _holds(wide: ir.DataType, narrow: ir.DataType) -> bool:
    """Tell whether `wide` represents every value of `narrow` exactly."""
    if narrow == ir.DataType.BFLOAT16:
        return wide in (narrow, ir.DataType.FLOAT, ir.DataType.DOUBLE)
    if wide not in _PLAIN or narrow not in _PLAIN:
        return False
    if narrow.is_integer() and wide.is_floating_point():
        return narrow.bitwidth <= np.finfo(wide.numpy()).nmant + 1
    return bool(np.can_cast(narrow.numpy(), wide.numpy(), "safe"))
