"""Replaces a matrix's readers by MatMulNBits and GatherBlockQuantized."""

from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.quantization.grid import Quantized
from gsurg.passes._shared.quantization.matrix import Matrix, Use
from gsurg.passes._shared.quantization.onnx_unpack import Unpacker, lazily
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.graphs import attribute, operand
from gsurg.surgery.graph.onnx.tensors import ConvertedTensor
from gsurg.surgery.runtimes import providers

DOMAIN = "com.microsoft"


class Packed:
    """A quantized matrix as tensors, which all versions of the model share."""

    def __init__(self, matrix: Matrix, quantized: Quantized) -> None:
        self.quantized = quantized
        self.name = f"{matrix.name}_q{quantized.scheme.bits}"
        scheme, shape = quantized.scheme, quantized.grid_shape
        self.data = lazily(quantized.data, ir.DataType.UINT8, *shape, scheme.block_size * scheme.bits // 8)
        self.rows = lazily(quantized.data, ir.DataType.UINT8, shape[0], self.data.size // shape[0])
        self.zeros = None if quantized.zeros is None else ir.tensor(quantized.zeros)
        scales = lazily(quantized.scales, ir.DataType.FLOAT, *shape)
        self.scales = {
            use.dtype: ConvertedTensor(scales, ir.DataType.from_numpy(use.dtype)) for use in matrix.uses
        }


class Rewriter:
    def __init__(self, unpacker: Unpacker, accuracy_level: int, shares_tables: bool) -> None:
        """With `shares_tables`, a table is stored as a product reads it, so that a tied one is stored once."""
        self._shares_tables = shares_tables
        self._builder, self._store, self._accuracy_level = unpacker.builder, unpacker.store, accuracy_level

    def replace(self, use: Use, packed: Packed) -> None:
        node, old = use.node, use.node.outputs[0]
        self._builder.graph.opset_imports.setdefault(DOMAIN, 1)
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
        if packed.zeros is not None and scheme.bits == 4 and quantized.grid_shape[1] % 2:
            # Older ones do not start each row's zero points on a byte of their own.
            what = f"int4: the table {packed.name!r}, with zero points and an odd number of blocks,"
            providers.require("1.27", what, "leave symmetric=false out")
        if self._shares_tables:
            rows = self._write.op("Flatten", self._store(packed.data, packed.name), axis=1)
        else:
            rows = self._store(packed.rows, f"{packed.name}_rows")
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
