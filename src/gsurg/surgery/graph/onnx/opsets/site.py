"""What an opset adapter works with: one node, the facts about its values, and a builder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.builder import Builder


class Unconvertible(Exception):
    """Says why a node has no form at the target opset."""


@dataclass
class Site:
    node: ir.Node
    known: Analysis
    write: Builder
    """Writes just before the node."""

    def set(self, name: str, value: Any) -> None:
        """Set an attribute of the node, or remove it if `value` is None."""
        self.node.attributes.pop(name, None)
        for new in ir.convenience.convert_attributes({name: value}):
            self.node.attributes.add(new)

    def set_input(self, index: int, value: ir.Value | None) -> None:
        self.node.resize_inputs(max(len(self.node.inputs), index + 1))
        self.node.replace_input_with(index, value)

    def rank(self) -> int | None:
        """Return the rank of the first input: as inferred, or else as the file declares it."""
        x = self.node.inputs[0]
        shapes = self.known.shape(x), None if x is None else x.shape
        return next((len(shape) for shape in shapes if shape is not None), None)

    def known_rank(self) -> int:
        if (rank := self.rank()) is None:
            raise Unconvertible("its input's rank is unknown")
        return rank

    def wrap(self, x: ir.Value | None, finish: Callable[[ir.Value], ir.Value], **attributes: Any) -> None:
        """Replace the node by `finish(node(x))`. Further adapters then work on that inner copy of the node."""
        outer, inner = self.node, self.write.copy(self.node, x, **attributes)
        self.node = self.write.written[-1]
        outer.op_type, outer.version = "Identity", None
        outer.attributes.clear()
        outer.replace_input_with(0, finish(inner))
