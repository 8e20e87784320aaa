"""Output types and shapes of onnxruntime's own operators, for which onnx has no inference."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.facts import Knowledge, Shape
from gsurg.surgery.graph.onnx.analysis.shapes import Dims, Inferred
from gsurg.surgery.graph.onnx.graphs import attribute, operand

DOMAIN = "com.microsoft"


def infer(node: ir.Node, known: Knowledge) -> list[Inferred]:
    """Infer the type and shape of each output of a node outside the standard domain."""
    first, rule = known[operand(node, 0)], _SHAPES.get(node.op_type) if node.domain == DOMAIN else None
    shapes = rule(node, known, first.shape) if rule and first.shape else []
    found = [(None if shape is None else first.dtype, shape) for shape in shapes]
    return [*found, *[(None, None)] * len(node.outputs)][: len(node.outputs)]


def _attention(node: ir.Node, known: Knowledge, query: Shape) -> Sequence[Dims | None]:
    value = known.shape(operand(node, 2))
    if len(query) != 3 or value is None or len(value) not in (3, 4):
        return []
    # With a length as its ninth input, the cache is a buffer that does not grow.
    grows = len(value) == 3 and operand(node, 8) is None
    pasts = [known.shape(operand(node, index)) if grows else None for index in (6, 7)]
    presents = [(*past[:2], past[2] + value[1], past[3]) if past else None for past in pasts]
    return [(*query[:2], value[2] if len(value) == 3 else value[1] * value[3]), *presents]


_ELEMENTWISE = ("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding")
_SKIP_NORMS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
_SHAPES: dict[str, Callable[[ir.Node, Knowledge, Shape], Sequence[Dims | None]]] = {
    **dict.fromkeys(_ELEMENTWISE, lambda node, known, x: [x]),
    **dict.fromkeys(_SKIP_NORMS, lambda node, known, x: [x, None, None, x]),
    "MultiHeadAttention": _attention,
    "MatMulNBits": lambda node, known, x: [(*x[:-1], attribute(node, "N"))],
}
