"""Derives the facts about each node's outputs from those about its inputs."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import constants, contents, contrib, fallback, shapes
from gsurg.surgery.graph.onnx.analysis.facts import CONTENT_ELEMENTS, Facts, Knowledge, static
from gsurg.surgery.graph.onnx.analysis.shapes import Dims, Inferred
from gsurg.surgery.graph.onnx.analysis.sizes import Symbolic, spell, unknown
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand, subgraphs
from gsurg.surgery.graph.onnx.schemas import output_type_rule

_INVALID_NODE = (ValueError, IndexError, TypeError, ZeroDivisionError, OverflowError)
FIRST_OPSET = 7
"""Before it, arithmetic broadcasts by other rules than NumPy's."""


class Analysis(Knowledge):
    """The facts about a model's values. `of` derives all of them; `visit` does so one node at a time."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self.unevaluated: dict[ir.Node, str] = {}
        """The nodes whose inputs are all constant but whose outputs are not known, each with the reason."""
        self._derived_from: dict[ir.Node, list[Facts]] = {}

    @classmethod
    def of(cls, model: ir.Model) -> Self:
        analysis = cls(model)

        def walk(graph: ir.Graph) -> None:
            for node in graph:
                for subgraph in subgraphs(node):
                    walk(subgraph)
                analysis.visit(node)

        walk(model.graph)
        if analysis._lowest_offsets:  # the least sizes that late nodes need also hold for early ones
            analysis._derived_from.clear()
            walk(model.graph)
        return analysis

    def visit(self, node: ir.Node) -> None:
        """Derive a node's outputs, unless its inputs are as before. Visit its inputs and subgraphs first."""
        if node.op_type == "Constant":
            return
        inputs = [self[value] for value in node.inputs if value is not None]
        branches = subgraphs(node) if node.op_type == "If" else []
        sources = inputs + [self[value] for graph in branches for value in graph.outputs]
        if self._derived_from.get(node) == sources:
            return
        self._derived_from[node] = sources

        inferred = zip(node.outputs, self._infer(node), strict=True)
        outputs = [self._facts(value, dtype, dims) for value, (dtype, dims) in inferred]
        if all(facts.tensor is not None for facts in inputs) and constants.is_repeatable(node, self):
            outputs = self._fold(node, outputs)
        if outputs and outputs[0].tensor is None:
            outputs[0] = self._follow_content(node, outputs[0])
        for value, facts in zip(node.outputs, outputs, strict=True):
            self.note_not_negative(node, facts.shape or ())
            if value not in self.facts or not _same(self.facts[value], facts):
                self.facts[value] = facts

    def declared_shape(self, value: ir.Value) -> ir.Shape | None:
        """Spell a value's shape for a model's interface, naming each size that has no formula."""
        shape = self.shape(value)
        if shape is None:
            return None
        return ir.Shape(
            [s if isinstance(s, int) else spell(s) or f"{value.name}_{axis}" for axis, s in enumerate(shape)]
        )

    def _infer(self, node: ir.Node) -> Sequence[Inferred]:
        name = op(node)
        try:
            if name == "If":
                return list(map(self._either, *(graph.outputs for graph in subgraphs(node))))
            if node.domain:
                return contrib.infer(node, self)
            if subgraphs(node) or self.opset < FIRST_OPSET:
                return [(None, None)] * len(node.outputs)
            if name == "Split":
                return self._split(node)
            if name in shapes.SHAPES and len(node.outputs) == 1:
                return [(self._dtype(node), self._shape(node))]
        except _INVALID_NODE:
            return [(None, None)] * len(node.outputs)
        return fallback.infer(node, self)

    def _dtype(self, node: ir.Node) -> ir.DataType | None:
        if node.op_type == "Cast":
            return ir.DataType(attribute(node, "to"))
        if node.op_type == "ConstantOfShape":
            value = attribute(node, "value")
            return ir.DataType.FLOAT if value is None else ir.DataType(value.dtype)
        rule = output_type_rule(node.op_type, 0, self.opset)
        return rule if rule is None or isinstance(rule, ir.DataType) else self[operand(node, rule)].dtype

    def _shape(self, node: ir.Node) -> Dims | None:
        first = self.shape(node.inputs[0])
        if first is not None:
            return shapes.SHAPES[node.op_type](node, self, first)
        if node.op_type == "Reshape":
            return shapes.reshaped(node, self, None)
        return [None] if node.op_type == "Shape" else None

    def _split(self, node: ir.Node) -> Sequence[Inferred]:
        whole = self[node.inputs[0]]
        if whole.shape is None:
            return [(whole.dtype, None)] * len(node.outputs)
        [axis] = shapes.axes_of([attribute(node, "axis", 0)], len(whole.shape))
        sizes = zip(node.outputs, shapes.split_sizes(node, self, whole.shape[axis]), strict=True)
        return [(whole.dtype, (*whole.shape[:axis], size, *whole.shape[axis + 1 :])) for _, size in sizes]

    def _either(self, first: ir.Value, second: ir.Value) -> Inferred:
        a, b = self.shape(first), self.shape(second)
        if a is None or b is None or len(a) != len(b):
            return self[first].dtype, None
        return self[first].dtype, [size if size == other else None for size, other in zip(a, b, strict=True)]

    def _facts(self, value: ir.Value, dtype: ir.DataType | None, dims: Dims | None) -> Facts:
        if dtype is None and isinstance(value.type, ir.TensorType):
            dtype = value.dtype
        if dims is None or any(isinstance(size, int) and size < 0 for size in dims):
            return Facts(dtype)
        sizes = (unknown("axis", value, axis) if size is None else size for axis, size in enumerate(dims))
        return Facts(dtype, tuple(sizes))

    def _fold(self, node: ir.Node, outputs: list[Facts]) -> list[Facts]:
        try:
            tensors = constants.fold(node, self, outputs)
        except constants.NotEvaluated as reason:
            self.unevaluated[node] = str(reason)
            return outputs
        return [Facts() if tensor is None else Facts.of_tensor(tensor) for tensor in tensors]

    def _follow_content(self, node: ir.Node, facts: Facts) -> Facts:
        if facts.dtype not in (ir.DataType.INT64, ir.DataType.BOOL) or node.domain or len(node.outputs) > 1:
            return facts
        if not node.inputs or (count := facts.count) is None or count > CONTENT_ELEMENTS:
            return facts
        with suppress(*_INVALID_NODE):
            content = contents.content_of(node, self, static(facts.shape))
            if content is not None and not any(isinstance(element, Symbolic) for element in content.flat):
                return Facts.of_tensor(ir.Tensor(content.astype(facts.dtype.numpy())))
            facts.content = content
        return facts


def _same(old: Facts, new: Facts) -> bool:
    """Tell whether nothing was learned, so that the nodes that read the value need not be derived again."""
    if (old.dtype, old.shape, old.tensor is None) != (new.dtype, new.shape, new.tensor is None):
        return False
    return new.content is None or (old.content is not None and bool(np.array_equal(old.content, new.content)))
