"""Splices the nodes that a rule wrote into the graph, in place of those that it matched."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import DeadCode
from gsurg.surgery.graph.onnx.graphs import Names, constant, inherit, name_of, op, redirect
from gsurg.surgery.graph.onnx.tensors import is_weight


class Splicer:
    def __init__(self, names: Names, opset: int, dead: DeadCode) -> None:
        self._names, self._opset, self._dead = names, opset, dead

    def replace(
        self, root: ir.Node, pairs: Iterable[tuple[ir.Value, ir.Value]], write: Builder
    ) -> list[ir.Node] | None:
        """Put each new value in an old one's place. Return the nodes inserted, or None if nothing changed."""
        assert root.graph is not None
        written = write.written
        fresh = {value for node in written for value in node.outputs}
        olds, changed = [], bool(written)
        for old, new in pairs:
            olds.append(old)
            if old.is_graph_output() and not (new in fresh or _can_become_output(new, root.graph)):
                changed |= redirect(old, new)
                # A graph's output keeps its name, so it needs a node of its own in that graph.
                if (tensor := self._literal(new)) is not None:
                    new = write.op("Constant", value=tensor)
                elif op(root) == "Identity" and root.inputs[0] is new:
                    continue
                else:
                    new = write.op("Identity", new)
                fresh.add(new)
            if new in fresh or old.is_graph_output():
                inherit(new, old)
                fresh.discard(new)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            changed = True
        if not changed:
            return None

        self._name(written, root)
        root.graph.insert_before(root, written)
        self._dead.collect([*olds, *root.outputs])
        return written

    def _literal(self, value: ir.Value) -> ir.TensorProtocol | None:
        """Return the value's tensor if a Constant node may hold it: no shared weight, no integers before opset 9."""
        tensor = constant(value)
        if tensor is None or (is_weight(tensor) and value.uses()):
            return None
        return tensor if self._opset >= 9 or tensor.dtype.is_floating_point() else None

    def _name(self, nodes: Sequence[ir.Node], root: ir.Node) -> None:
        """Name new nodes after the root, since in legacy exports a node's name holds its module's path."""
        stem = name_of(root.outputs[0])
        for node in nodes:
            if node.name is None and node is nodes[-1] and root.name:
                node.name = root.name
            elif node.name is None:
                node.name = self._names.fresh(f"{root.name or stem}_{node.op_type}")
            for value in node.outputs:
                if value.name is None:
                    value.name = self._names.fresh(f"{stem}_{node.op_type.lower()}")


def _can_become_output(value: ir.Value, graph: ir.Graph) -> bool:
    node = value.producer()
    return node is not None and node.graph is graph and not value.is_graph_output()
