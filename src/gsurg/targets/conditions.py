"""The conditions that a table's limits name with `when`. Each tells whether a node has the fault."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.hazards import (
    has_paired_channels,
    is_second_activation,
    may_be_empty,
    may_share_a_shader,
)
from gsurg.surgery.graph.onnx.graphs import attribute, constant, operand

_MOST_PICKED = 3839
"""The largest `k` that TensorRT's TopK takes."""


def _rank(node: ir.Node, known: Analysis, index: int = 0) -> int:
    return len(known.shape(node.inputs[index]) or ())


def _reverses(node: ir.Node, known: Analysis) -> bool:
    steps = known.integers(node, "steps", 4, [1]) or [1]
    return min(steps) < 0 and known[node.inputs[0]].dtype != ir.DataType.INT64


def _has_unequal_pads(node: ir.Node, known: Analysis) -> bool:
    pads = attribute(node, "pads") or ()
    return bool(pads[: len(pads) // 2] != pads[len(pads) // 2 :])


def _flattens_inner_axes(node: ir.Node, known: Analysis) -> bool:
    return known.opset < 13 and attribute(node, "axis", 1) not in (-1, _rank(node, known) - 1)


def _has_zero_point(node: ir.Node, known: Analysis) -> bool:
    zeros = known[operand(node, 2)].array
    return zeros is not None and bool(np.any(zeros != 0))


CONDITIONS: dict[str, Callable[[ir.Node, Analysis], bool]] = {
    "always": lambda node, known: True,
    "it reverses": _reverses,
    "its pads are unequal": _has_unequal_pads,
    "it has three spatial axes": lambda node, known: _rank(node, known, 1) == 5,
    "its indices may be empty": lambda node, known: may_be_empty(node.inputs[1], known),
    "its indices name several axes": may_share_a_shader,
    "it is a second activation": is_second_activation,
    "its channels come in pairs": has_paired_channels,
    "it flattens inner axes": _flattens_inner_axes,
    "its table is computed": lambda node, known: constant(node.inputs[0]) is None,
    "its zero point is not 0": _has_zero_point,
    "its heads are packed": lambda node, known: _rank(node, known) == 3,
    "its input is complex": lambda node, known: (known.shape(node.inputs[0]) or ())[2:] == (2,),
    "it picks very many": lambda node, known: max(known.integers(node, "k", 1) or [0]) > _MOST_PICKED,
}
