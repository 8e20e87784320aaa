"""Derives the facts about each node's outputs from those about its inputs."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import constants, contents, contrib, fallback, shapes
from gsurg.surgery.graph.onnx.analysis.facts import CONTENT_ELEMENTS, Facts, Knowledge, static
from gsurg.surgery.graph.onnx.analysis.shapes import Dims
from gsurg.surgery.graph.onnx.analysis.sizes import Symbolic, spell, unknown
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand, subgraphs
from gsurg.surgery.graph.onnx.schemas import output_type_rule

_Inferred = tuple[ir.DataType | None, Dims | None]
_INVALID_NODE = (ValueError, IndexError, TypeError, ZeroDivisionError, OverflowError)
_FIRST_BROADCASTING_OPSET = 7


class Analysis(Knowledge):
    """Visit nodes in order, a node's subgraphs first. A node is derived again only if its inputs changed."""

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
        if (
            analysis._lowest_offsets
        ):  # what late nodes need of a size sharpens what early ones compute from it
            analysis._derived_from.clear()
            walk(model.graph)
        return analysis

    def visit(self, node: ir.Node) -> None:
        if node.op_type == "Constant":
            return
        inputs = [self[value] for value in node.inputs if value is not None]
        branches = (
            [self[value] for graph in subgraphs(node) for value in graph.outputs]
            if node.op_type == "If"
            else []
        )
        if self._derived_from.get(node) == inputs + branches:
            return
        self._derived_from[node] = inputs + branches

        outputs = [
            self._facts(node, value, *each)
            for value, each in zip(node.outputs, self._infer(node), strict=True)
        ]
        if all(facts.tensor is not None for facts in inputs) and constants.is_repeatable(node, self):
            outputs = self._fold(node, outputs)
        if outputs and outputs[0].tensor is None:
            outputs[0] = self._follow_content(node, outputs[0])
        for value, facts in zip(node.outputs, outputs, strict=True):
            self.note_not_negative(node, facts.shape or ())
            if value not in self.facts or not _same(self.facts[value], facts):
                self.facts[value] = facts

    def declared_shape(self, value: ir.Value) -> ir.Shape | None:
        """For a model's interface. A size that is no arithmetic on the inputs' gets a name of its own."""
        shape = self.shape(value)
        if shape is None:
            return None
        return ir.Shape(
            [s if isinstance(s, int) else spell(s) or f"{value.name}_{axis}" for axis, s in enumerate(shape)]
        )

    def _infer(self, node: ir.Node) -> Sequence[_Inferred]:
        name = op(node)
        try:
            if name == "If":
                return [
                    self._either(*pair) for pair in zip(*(g.outputs for g in subgraphs(node)), strict=True)
                ]
            if node.domain:
                return contrib.infer(node, self)
            if subgraphs(node) or self.opset < _FIRST_BROADCASTING_OPSET:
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

    def _split(self, node: ir.Node) -> Sequence[_Inferred]:
        whole = self[node.inputs[0]]
        if whole.shape is None:
            return [(whole.dtype, None)] * len(node.outputs)
        [axis] = shapes.axes_of([attribute(node, "axis", 0)], len(whole.shape))
        sizes = zip(node.outputs, shapes.split_sizes(node, self, whole.shape[axis]), strict=True)
        return [(whole.dtype, (*whole.shape[:axis], size, *whole.shape[axis + 1 :])) for _, size in sizes]

    def _either(self, first: ir.Value, second: ir.Value) -> _Inferred:
        a, b = self.shape(first), self.shape(second)
        if a is None or b is None or len(a) != len(b):
            return self[first].dtype, None
        return self[first].dtype, [size if size == other else None for size, other in zip(a, b, strict=True)]

    def _facts(self, node: ir.Node, value: ir.Value, dtype: ir.DataType | None, dims: Dims | None) -> Facts:
        if dtype is None and isinstance(value.type, ir.TensorType):
            dtype = value.dtype
        if dims is None or any(isinstance(size, int) and size < 0 for size in dims):
            return Facts(dtype)
        return Facts(
            dtype,
            tuple(unknown("axis", value, axis) if size is None else size for axis, size in enumerate(dims)),
        )

    def _fold(self, node: ir.Node, outputs: list[Facts]) -> list[Facts]:
        try:
            tensors = constants.fold(node, self, outputs)
        except constants.NotEvaluated as reason:
            self.unevaluated[node] = str(reason)
            return outputs
        return [Facts() if tensor is None else Facts.of_tensor(tensor) for tensor in tensors]

    def _follow_content(self, node: ir.Node, facts: Facts) -> Facts:
        if (
            facts.dtype not in (ir.DataType.INT64, ir.DataType.BOOL)
            or node.domain
            or len(node.outputs) > 1
            or not node.inputs
        ):
            return facts
        count = facts.count
        try:
            content = (
                None
                if count is None or count > CONTENT_ELEMENTS
                else contents.content_of(node, self, static(facts.shape))
            )
            if content is not None and not any(isinstance(element, Symbolic) for element in content.flat):
                return Facts.of_tensor(ir.Tensor(content.astype(facts.dtype.numpy())))
        except _INVALID_NODE:
            return facts
        facts.content = content
        return facts


def _same(old: Facts, new: Facts) -> bool:
    """Whether nothing was learned, so that the nodes that read the value need not be derived again."""
    if (old.dtype, old.shape, old.tensor is None) != (new.dtype, new.shape, new.tensor is None):
        return False
    return new.content is None or (old.content is not None and bool(np.array_equal(old.content, new.content)))
