"""Writes operators of the edge dialect, which tracing plain torch code does not produce."""

from typing import Any

from torch.fx import Node, map_arg

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.rebuild import fake_mode
from gsurg.surgery.private_api.executorch import EDGE


class EdgeWriter:
    """Inserts nodes just before `at`, whose module and source line they get."""

    def __init__(self, editor: Editor, at: Node) -> None:
        self._editor, self._at = editor, at

    def op(self, target: Any, *arguments: Any) -> Node:
        graph, at = self._editor.graph, self._at
        with graph.inserting_before(at):
            node = graph.create_node("call_function", target, arguments, name=f"{at.name}_part")
        node.meta = nodes.provenance(at)
        with fake_mode(self._editor.program):
            node.meta["val"] = target(*map_arg(node.args, nodes.example))
        return node

    def slice(self, x: Node, axis: int, start: int, end: int) -> Node:
        is_whole = (start, end) == (0, nodes.example(x).shape[axis])
        return x if is_whole else self.op(EDGE.slice_copy.Tensor, x, axis, start, end)

    def cat(self, pieces: list[Node], axis: int) -> Node:
        return pieces[0] if len(pieces) == 1 else self.op(EDGE.cat.default, pieces, axis)

    def view(self, x: Node, shape: Any) -> Node:
        is_same = nodes.example(x).shape == tuple(shape)
        return x if is_same else self.op(EDGE.view_copy.default, x, list(shape))


def is_static(node: Node) -> bool:
    return not nodes.dynamic_axes(node)
