"""Output types and shapes of onnxruntime's own operators, for which onnx has no inference."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from gsurg.surgery.formats.onnx.analysis.facts import Knowledge, Shape
from gsurg.surgery.formats.onnx.analysis.shapes import Dims
from gsurg.surgery.formats.onnx.graphs import attribute, operand

DOMAIN = "com.microsoft"
_KEY, _VALUE = 1, 2


def infer(node: ir.Node, known: Knowledge) -> list[tuple[ir.DataType | None, Dims | None]]:
    """The type and shape of each output of a node whose domain is not the standard one."""
    first, rule = known[operand(node, 0)], _SHAPES.get(node.op_type) if node.domain == DOMAIN else None
    shapes = rule(node, known, first.shape) if rule and first.shape else []
    found = [(None if shape is None else first.dtype, shape) for shape in shapes]
    return [*found, *[(None, None)] * len(node.outputs)][: len(node.outputs)]


def _attention(node: ir.Node, known: Knowledge, query: Shape) -> Sequence[Dims | None]:
    new = [known.shape(operand(node, index)) for index in (_KEY, _VALUE)]
    if len(query) != 3 or new[0] is None or new[1] is None:
        return []
    first_past = 3 if node.op_type == "GroupQueryAttention" else 6
    pasts = [known.shape(operand(node, first_past + index)) for index in (0, 1)]
    if node.op_type == "GroupQueryAttention":  # its cache may be a buffer of fixed length
        return [query, *(past and (*past[:2], None, past[3]) for past in pasts)]
    length = new[0][1] if len(new[0]) == 3 else None
    width = new[1][2] if len(new[1]) == 3 else new[1][1] * new[1][3]
    is_appended = length is not None and operand(node, 8) is None
    return [
        (*query[:2], width),
        *(
            past and (*past[:2], past[2] + length if is_appended and length else None, past[3])
            for past in pasts
        ),
    ]


_SHAPES: dict[str, Callable[[ir.Node, Knowledge, Shape], Sequence[Dims | None]]] = {
    **dict.fromkeys(
        ("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding"), lambda node, known, x: [x]
    ),
    **dict.fromkeys(
        ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
        lambda node, known, x: [x, None, None, x],
    ),
    **dict.fromkeys(("GroupQueryAttention", "MultiHeadAttention"), _attention),
    "MatMulNBits": lambda node, known, x: [(*x[:-1], attribute(node, "N"))],
}
