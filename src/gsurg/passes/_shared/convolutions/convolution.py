"""Reads the settings of a plain one-dimensional convolution, for the rules that rewrite one."""

from dataclasses import dataclass
from typing import Self

import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import attribute, operand
from gsurg.surgery.graph.onnx.rewrite import Editor


@dataclass(frozen=True)
class Convolution:
    weight: ir.Value
    bias: ir.Value | None
    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    pads: tuple[int, int]

    @classmethod
    def of(cls, node: ir.Node, g: Editor) -> Self | None:
        """Read a Conv or ConvTranspose, if it is float32 and ungrouped, with a stored weight and explicit padding."""
        weight, stored = node.inputs[1], g.stored(node.inputs[1])
        if weight is None or stored is None or len(stored.shape) != 3 or stored.dtype != ir.DataType.FLOAT:
            return None
        is_explicit = attribute(node, "auto_pad", "NOTSET") == "NOTSET"
        if not is_explicit or attribute(node, "output_shape") or attribute(node, "group", 1) != 1:
            return None
        first, second, taps = stored.shape.numpy()
        inputs, outputs = (second, first) if node.op_type == "Conv" else (first, second)
        [stride], [dilation] = (attribute(node, name) or [1] for name in ("strides", "dilations"))
        left, right = attribute(node, "pads") or (0, 0)
        return cls(weight, operand(node, 2), inputs, outputs, taps, stride, dilation, (left, right))
