"""Replaces a matrix's readers by MatMulNBits and GatherBlockQuantized."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.quantization.grid import Quantized
from gsurg.passes._shared.quantization.matrix import Matrix, Use
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.graphs import attribute, operand
from gsurg.surgery.graph.onnx.tensors import ConvertedTensor

DOMAIN = "com.microsoft"


class Packed:
    """A quantized matrix as tensors, which all versions of the model share."""

    def __init__(self, matrix: Matrix, quantized: Quantized) -> None:
        self.quantized = quantized
        self.name = f"{matrix.name}_q{quantized.scheme.bits}"
        scheme, shape = quantized.scheme, quantized.grid_shape
        self.data = _lazily(quantized.data, ir.DataType.UINT8, *shape, scheme.block_size * scheme.bits // 8)
        self.zeros = None if quantized.zeros is None else ir.tensor(quantized.zeros)
        scales = _lazily(quantized.scales, ir.DataType.FLOAT, *shape)
        self.scales = {
            use.dtype: ConvertedTensor(scales, ir.DataType.from_numpy(use.dtype)) for use in matrix.uses
        }


def _lazily(read: Callable[[], Any], dtype: ir.DataType, *shape: int) -> ir.TensorProtocol:
    """Make a tensor that is read again on each use, so that only one is in memory at a time."""
    return ir.LazyTensor(lambda: ir.Tensor(read(), dtype), dtype, ir.Shape(shape))


class Rewriter:
    def __init__(self, model: ir.Model, accuracy_level: int) -> None:
        self._builder, self._accuracy_level = Builder(model.graph), accuracy_level
        self._stored: dict[int, ir.Value] = {}
        model.opset_imports.setdefault(DOMAIN, 1)

    def replace(self, use: Use, packed: Packed) -> None:
        node, old = use.node, use.node.outputs[0]
        self._write = self._builder.before(node)
        result = self._lookup(use, packed) if node.op_type == "Gather" else self._product(use, packed)
        graphs.replace_value(old, result)
        remove_unused([old])

    def _product(self, use: Use, packed: Packed) -> ir.Value:
        node, quantized = use.node, packed.quantized
        signal = node.inputs[0]
        if attribute(node, "transA"):
            signal = self._write.op("Transpose", signal, perm=[1, 0])
        result = self._write.op(
            f"{DOMAIN}::MatMulNBits",
            signal,
            self._store(packed.data, packed.name),
            *self._grid(packed, use.dtype),
            K=quantized.shape[1],
            N=quantized.shape[0],
            bits=quantized.scheme.bits,
            block_size=quantized.scheme.block_size,
            accuracy_level=self._accuracy_level,
        )
        result = self._times(result, attribute(node, "alpha", 1.0), use.dtype)
        bias, beta = operand(node, 2), attribute(node, "beta", 1.0)
        if bias is None or not beta:
            return result
        # The bias gets an Add of its own, since the web kernel of MatMulNBits takes none.
        return self._write.op("Add", result, self._times(bias, beta, use.dtype))

    def _lookup(self, use: Use, packed: Packed) -> ir.Value:
        quantized, scheme = packed.quantized, packed.quantized.scheme
        # Stored as a product reads it, so that a tied table is stored once.
        rows = self._write.op("Flatten", self._store(packed.data, packed.name), axis=1)
        result = self._write.op(
            f"{DOMAIN}::GatherBlockQuantized",
            rows,
            use.node.inputs[1],
            *self._grid(packed, use.dtype),
            bits=scheme.bits,
            block_size=scheme.block_size,
            gather_axis=0,
            quantize_axis=1,
        )
        if not quantized.shape[1] % scheme.block_size:
            return result
        return self._write.slice(result, -1, 0, quantized.shape[1])

    def _grid(self, packed: Packed, dtype: np.dtype[Any]) -> list[ir.Value]:
        scales = self._store(packed.scales[dtype], f"{packed.name}_scales")
        if packed.zeros is None:
            return [scales]
        return [scales, self._store(packed.zeros, f"{packed.name}_zeros")]

    def _times(self, value: ir.Value, factor: float, dtype: np.dtype[Any]) -> ir.Value:
        return value if factor == 1 else self._write.op("Mul", value, np.array(factor, dtype))

    def _store(self, tensor: ir.TensorProtocol, name: str) -> ir.Value:
        """Add a tensor once, to the main graph, which every subgraph can read."""
        if id(tensor) not in self._stored:
            self._stored[id(tensor)] = self._builder.initializer(tensor, self._builder.names.fresh(name))
        return self._stored[id(tensor)]
