"""Writes new nodes into a graph, under names that are free."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import Names, detach, name_of


class Builder:
    def __init__(self, model: ir.Model) -> None:
        self.graph = model.graph
        self.names = Names(model.graph)
        self.opset: int = model.opset_imports.get("", 0)

    def before(self, node: ir.Node) -> "Writer":
        return Writer(node, self.names, self.opset)


class Writer:
    """Inserts nodes just before `anchor`, whose name and module they take after."""

    def __init__(self, anchor: ir.Node, names: Names, opset: int) -> None:
        self._anchor, self._names, self._opset = anchor, names, opset
        self.written: list[ir.Node] = []

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        given = {name: value for name, value in attributes.items() if value is not None}
        return self.insert(ir.node(op_type, inputs, given)).outputs[0]

    def insert(self, node: ir.Node) -> ir.Node:
        anchor, stem = self._anchor, name_of(self._anchor.outputs[0])
        node.name = self._names.fresh(f"{anchor.name or stem}_{node.op_type}")
        node.metadata_props.update(anchor.metadata_props if node.op_type != "Constant" else {})
        for value in node.outputs:
            value.name = self._names.fresh(f"{stem}_{node.op_type.lower()}")
        anchor.prepend(node)
        self.written.append(node)
        return node

    def constant(self, data: Any, dtype: ir.DataType | None = None) -> ir.Value:
        return self.op(
            "Constant", value=ir.Tensor(np.asarray(data, None if dtype is None else dtype.numpy()))
        )

    def unsqueeze(self, x: ir.Value, axes: list[int]) -> ir.Value:
        if self._opset < 13:
            return self.op("Unsqueeze", x, axes=axes)
        return self.op("Unsqueeze", x, self.constant(axes, ir.DataType.INT64))

    def slice(self, x: ir.Value, axis: int, start: int, end: int) -> ir.Value:
        if self._opset < 10:
            return self.op("Slice", x, starts=[start], ends=[end], axes=[axis])
        return self.op("Slice", x, *(self.constant([each], ir.DataType.INT64) for each in (start, end, axis)))

    def replace_anchor(self, values: Sequence[ir.Value]) -> None:
        """The new values take over the anchor's outputs, names and all."""
        for old, new in zip(self._anchor.outputs, values, strict=False):
            if old.name:
                new.name, new.type, new.shape = old.name, old.type, old.shape
                old.replace_all_uses_with(new, replace_graph_outputs=True)
        detach(self._anchor)
