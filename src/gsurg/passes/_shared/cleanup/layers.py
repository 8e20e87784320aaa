"""Layers whose weight and bias can absorb a scale and a shift of each output channel."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.facts import SMALL_ELEMENTS, Array
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, operand
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "InstanceNormalization", "LayerNormalization")
_LARGEST_FACTOR = 1e18  # about the root of the largest float32, so its product with a weight stays finite


@dataclass(frozen=True)
class AffineLayer:
    node: ir.Node
    bias: ir.Value | None
    """For a MatMul, what the Add after it adds."""
    rank: int
    channels: tuple[int, ...]
    """The shape of a constant that has one number for each output channel, as it broadcasts."""
    g: Editor

    @classmethod
    def before(cls, value: ir.Value | None, g: Editor) -> Self | None:
        """Match the layer that computes `value`, if nothing else reads it and its parameters are constant."""
        node = g.private_producer(value, *_LAYERS, "Add")
        if node is None or g.dtype(value) != ir.DataType.FLOAT:
            return None
        bias = operand(node, 2)
        if node.op_type == "Add":
            pairs = (pair for pair in g.either_order(node) if g.keeps_shape(node, pair[0]))
            products = ((g.private_producer(x, "MatMul"), other) for x, other in pairs)
            node, bias = next((pair for pair in products if pair[0] is not None), (None, None))
        weight = g.stored(node.inputs[1]) if node else None
        if node is None or weight is None or not weight.size or (bias is not None and g.stored(bias) is None):
            return None

        shape, output = tuple(weight.shape.numpy()), g.shape(value)
        if "Conv" in node.op_type:
            count = shape[0] if node.op_type == "Conv" else shape[1] * attribute(node, "group", 1)
            return cls(node, bias, len(shape), (count, *[1] * (len(shape) - 2)), g)
        if node.op_type == "Gemm":
            is_matrix = g.opset < 29 or len(output or ()) == 2
            return cls(node, bias, 2, (shape[not attribute(node, "transB")],), g) if is_matrix else None
        if not output:
            return None
        if node.op_type == "InstanceNormalization":
            return cls(node, bias, len(output), (*shape, *[1] * (len(output) - 2)), g)
        if node.op_type == "MatMul":
            return cls(node, bias, len(output), shape[1:], g) if len(shape) == 2 else None
        normalized = output[attribute(node, "axis", -1) :]
        return cls(node, bias, len(output), shape, g) if shape == normalized else None

    def followed_by(self, scale: Array | None, shift: Array | None) -> ir.Value | None:
        """Write `layer * scale + shift` as the layer alone."""
        node, g = self.node, self.g
        if not all(self._is_per_channel(each) for each in (scale, shift) if each is not None):
            return None
        if node.op_type == "MatMul" and self.bias is None and scale is None:
            return None  # it has no bias, so the Add is already the shortest form
        weight = node.inputs[1] if scale is None else rescaled(node, self._for_weight(self._spread(scale)), g)

        bias = None
        if (stored := g.stored(self.bias)) is not None:
            bias = stored.numpy().astype(np.float64) * attribute(node, "beta", 1.0)
            bias = bias if scale is None else bias * self._spread(scale)
        if shift is not None:
            bias = self._spread(shift) + (0 if bias is None else bias)
        new_bias = None if bias is None else g.floats(bias)

        if node.op_type == "MatMul":
            product = g.op("MatMul", node.inputs[0], weight)
            return product if new_bias is None else g.op("Add", product, new_bias)
        return g.copy(node, node.inputs[0], weight, new_bias, beta=None)

    def _is_per_channel(self, numbers: Array) -> bool:
        sizes = zip(numbers.shape[::-1], (*self.channels[::-1], *[1] * self.rank), strict=False)
        in_range = np.abs(numbers).max() < _LARGEST_FACTOR
        return numbers.ndim <= self.rank and all(size in (1, own) for size, own in sizes) and bool(in_range)

    def _spread(self, numbers: Array) -> Array:
        """Broadcast numbers to the shape of the layer's bias."""
        full = np.broadcast_to(numbers, (1,) * (self.rank - len(self.channels)) + self.channels)
        return full.reshape(self.channels if self.node.op_type == "LayerNormalization" else -1)

    def _for_weight(self, scale: Array) -> Array:
        node, ones = self.node, [1] * (self.rank - 2)
        if node.op_type == "Conv":
            return scale.reshape(-1, 1, *ones)
        if node.op_type == "ConvTranspose":  # [inputs, outputs of a group, ...]
            groups, inputs = attribute(node, "group", 1), (self.g.shape(node.inputs[1]) or ())[0]
            assert isinstance(inputs, int)
            return np.repeat(scale.reshape(groups, -1, *ones), inputs // groups, axis=0)
        return scale[:, None] if attribute(node, "transB") else scale


def rescaled(layer: ir.Node, factors: Array, g: Editor) -> ir.Value:
    """Write the layer's weight times `factors`. A large one is computed only when it is read."""
    value = layer.inputs[1]
    weight = g.stored(value)
    assert value is not None and weight is not None
    added = (weight.size - factors.size) * weight.dtype.bitwidth // 8  # the copy, less the factors that go
    if len(value.uses()) > 1 and not g.growth.spend_allowance(added):
        raise Decline(f"folding it into the layer would store the shared weight {name_of(value)!r} twice")

    def compute() -> ir.TensorProtocol:
        return ir.Tensor(np.asarray(weight.numpy() * factors.astype(np.float32)))

    lazy = ir.LazyTensor(compute, weight.dtype, ir.Shape(weight.shape.numpy()))
    return g.constant(compute() if weight.size <= SMALL_ELEMENTS else lazy)
