"""Replaces a matrix's readers by MatMulNBits and GatherBlockQuantized."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import drop_unused, lazily
from gsurg.passes._shared.quantization.grid import Quantized
from gsurg.passes.int4.onnx_find import Use
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, operand
from gsurg.surgery.graph.onnx.tensors import ConvertedTensor

DOMAIN = "com.microsoft"
_FIRST_SLICE_WITH_INPUTS = 10


class Packed:
    """A quantized matrix as tensors, which all versions of the model share."""

    def __init__(self, name: str, quantized: Quantized, dtypes: Sequence[ir.DataType]) -> None:
        self.quantized = quantized
        self.name = f"{name}_q{quantized.scheme.bits}"
        scheme, shape = quantized.scheme, quantized.grid_shape
        self.data = lazily(quantized.data, ir.DataType.UINT8, (*shape, scheme.block_size * scheme.bits // 8))
        self.zeros = None if quantized.zeros is None else ir.tensor(quantized.zeros)
        scales = lazily(quantized.scales, ir.DataType.FLOAT, shape)
        self.scales = {dtype: ConvertedTensor(scales, dtype) for dtype in set(dtypes)}


class Rewriter:
    def __init__(self, model: ir.Model, accuracy_level: int) -> None:
        self._graph, self._names, self._accuracy_level = (
            model.graph,
            graphs.Names(model.graph),
            accuracy_level,
        )
        self._opset = model.opset_imports.get("", 0)
        self._stored: dict[int, ir.Value] = {}
        model.opset_imports.setdefault(DOMAIN, 1)

    def replace(self, use: Use, packed: Packed) -> None:
        node, old = use.node, use.node.outputs[0]
        self._node = node
        result = self._lookup(use, packed) if use.is_lookup else self._product(use, packed)
        result.type, result.shape, result.doc_string = old.type, old.shape, old.doc_string
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        operands = list(node.inputs)
        graphs.detach(node)
        result.name = old.name
        drop_unused(operands)

    def _product(self, use: Use, packed: Packed) -> ir.Value:
        node, quantized = use.node, packed.quantized
        signal = (
            self._add("Transpose", node.inputs[0], perm=[1, 0])
            if attribute(node, "transA")
            else node.inputs[0]
        )
        result = self._add(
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
        # An Add of its own, since the web kernel takes no bias.
        return (
            self._add("Add", result, self._times(bias, beta, use.dtype))
            if bias is not None and beta
            else result
        )

    def _lookup(self, use: Use, packed: Packed) -> ir.Value:
        quantized, scheme = packed.quantized, packed.quantized.scheme
        # Stored as a product reads it, so that a tied table is stored once.
        rows = self._add("Flatten", self._store(packed.data, packed.name), axis=1)
        result = self._add(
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
        bounds = {"starts": [0], "ends": [quantized.shape[1]], "axes": [-1]}
        if self._opset < _FIRST_SLICE_WITH_INPUTS:
            return self._add("Slice", result, **bounds)
        return self._add(
            "Slice", result, *(self._literal(np.array(each, np.int64)) for each in bounds.values())
        )

    def _grid(self, packed: Packed, dtype: ir.DataType) -> list[ir.Value]:
        scales = self._store(packed.scales[dtype], f"{packed.name}_scales")
        return (
            [scales] if packed.zeros is None else [scales, self._store(packed.zeros, f"{packed.name}_zeros")]
        )

    def _times(self, value: ir.Value, factor: float, dtype: ir.DataType) -> ir.Value:
        return (
            value if factor == 1 else self._add("Mul", value, self._literal(np.array(factor, dtype.numpy())))
        )

    def _literal(self, array: Any) -> ir.Value:
        return self._add("Constant", value=ir.tensor(array))

    def _store(self, tensor: ir.TensorProtocol, name: str) -> ir.Value:
        """In the main graph, which every subgraph can read."""
        if id(tensor) not in self._stored:
            kind, shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
            value = ir.Value(name=self._names.fresh(name), type=kind, shape=shape, const_value=tensor)
            self._graph.register_initializer(value)
            self._stored[id(tensor)] = value
        return self._stored[id(tensor)]

    def _add(self, operator: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Before the node that is being replaced, and from the same module."""
        old = self._node
        assert old.graph is not None
        domain, _, op_type = operator.rpartition("::")
        name = self._names.fresh(f"{old.name or name_of(old.outputs[0])}_{op_type}")
        node = ir.node(
            op_type, inputs, attributes, domain=domain, name=name, metadata_props=dict(old.metadata_props)
        )
        node.outputs[0].name = self._names.fresh(f"{name}_output")
        old.graph.insert_before(old, node)
        return node.outputs[0]
