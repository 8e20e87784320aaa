"""Stores a quantized weight in an ONNX graph, with standard operators that restore it.

They read constants alone, so a runtime folds them on loading and then runs the layer as fast as before.
onnxruntime would run a DequantizeLinear on every call instead.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.quantization.grid import Floats, Quantized, unpack
from gsurg.passes._shared.quantization.layout import Layout
from gsurg.passes._shared.quantization.matrix import Use
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.graphs import name_of

FLOAT = ir.DataType.FLOAT
_NIBBLES = ir.Tensor(unpack(np.arange(256, dtype=np.uint8)[:, None], 4).astype(np.float32) - 8)
"""The two signed codes in each byte. Looking them up works at every opset, and a 4-bit type needs opset 21."""


def lazily(read: Callable[[], Any], dtype: ir.DataType, *shape: int) -> ir.TensorProtocol:
    """Make a tensor that is read again on each use, so that only one is in memory at a time."""
    return ir.LazyTensor(lambda: ir.Tensor(read().reshape(shape), dtype), dtype, ir.Shape(shape))


class StoredWeight:
    """A quantized matrix as tensors, which all versions of the model share."""

    def __init__(self, name: str, quantized: Quantized, factors: Floats | None = None) -> None:
        """`factors` are what each input channel's weights were multiplied by before they were rounded."""
        self.name, self.quantized, self.factors = f"{name}_q{quantized.scheme.bits}", quantized, factors
        scheme, grid = quantized.scheme, quantized.grid_shape
        if scheme.bits == 8:
            self.codes = lazily(quantized.signed_codes, ir.DataType.INT8, *grid, scheme.block_size)
        else:
            self.codes = lazily(quantized.data, ir.DataType.UINT8, *grid, scheme.block_size // 2)
            grid = (*grid, 1)  # type: ignore[assignment]
        self._grid_shape = (*grid, 1)
        dtype = ir.DataType.FLOAT16 if scheme.half_scales else FLOAT
        self.scales = lazily(lambda: quantized.scales().astype(dtype.numpy()), dtype, *self._grid_shape)

    @cached_property
    def zeros(self) -> ir.TensorProtocol:
        signed = self.quantized.zero_codes().astype(np.int16) - self.quantized.scheme.middle
        return ir.Tensor(signed.astype(np.int8).reshape(self._grid_shape))


class Unpacker:
    """Writes stored weights into one version of a model."""

    def __init__(self, model: ir.Model) -> None:
        self.builder = Builder(model.graph)
        self._stored: dict[int, ir.Value] = {}
        self._restored: dict[tuple[Any, ...], ir.Value] = {}

    def store(self, tensor: ir.TensorProtocol, name: str) -> ir.Value:
        """Add a tensor once, to the main graph, which every subgraph can read."""
        if id(tensor) not in self._stored:
            self._stored[id(tensor)] = self.builder.initializer(tensor, self.builder.names.fresh(name))
        return self._stored[id(tensor)]

    def before(self, node: ir.Node) -> Builder:
        """Return a builder with short names, since those of exporters would add up to a share of a small file."""
        return self.builder.before(node).named(f"q{len(self._stored)}")

    def restored(self, use: Use, weight: StoredWeight) -> ir.Value:
        """Write the operand that a use reads."""
        key = weight, use.layout, use.dtype, use.node.graph
        if key not in self._restored:
            write = self.before(use.node)
            value = self.arranged(write, weight, use.layout)
            if weight.factors is not None:
                value = write.op("Div", value, weight.factors)
            if use.dtype != np.float32:
                value = write.op("Cast", value, to=int(ir.DataType.from_numpy(use.dtype)))
            self._restored[key] = in_order_of(write, value, use.layout)
        return self._restored[key]

    def arranged(self, write: Builder, weight: StoredWeight, layout: Layout) -> ir.Value:
        """Write the weights as they were rounded, in float32 and with the input channels last."""
        quantized, codes = weight.quantized, self.store(weight.codes, weight.name)
        if quantized.scheme.bits == 8:
            value = write.op("Cast", codes, to=int(FLOAT))
        else:
            indices = write.op("Cast", codes, to=int(ir.DataType.INT32))
            value = write.op("Gather", self.store(_NIBBLES, "nibbles"), indices)
        if quantized.zeros is not None:
            zeros = self.store(weight.zeros, f"{weight.name}_zeros")
            value = write.op("Sub", value, write.op("Cast", zeros, to=int(FLOAT)))
        scales = self.store(weight.scales, f"{weight.name}_scales")
        if quantized.scheme.half_scales:
            scales = write.op("Cast", scales, to=int(FLOAT))
        value = write.op("Mul", value, scales)
        if quantized.shape[1] % quantized.scheme.block_size:
            value = write.slice(write.op("Flatten", value, axis=1), 1, 0, quantized.shape[1])
        return write.op("Reshape", value, layout.arranged)


def in_order_of(write: Builder, arranged: ir.Value, layout: Layout) -> ir.Value:
    """Put the axes of an arranged weight back into the order in which its node reads them."""
    is_in_order = layout.back == sorted(layout.back)
    return arranged if is_in_order else write.op("Transpose", arranged, perm=layout.back)


def replace_operand(use: Use, value: ir.Value) -> None:
    for index, old in enumerate(use.node.inputs):
        if old is not None and name_of(old) == use.operand:
            use.node.replace_input_with(index, value)
            remove_unused([old])
