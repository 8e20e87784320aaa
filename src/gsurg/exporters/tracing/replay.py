"""Runs the graph that is being traced on the example, to learn the values that fake tensors hide."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.private_api.torch import traced_node, tracer_root, without_tracing

_CONTEXT_SWITCHES = ("_set_grad_enabled", "_enter_autocast", "_exit_autocast")
"""These would change the state of the tracing itself."""


class Replay:
    """Runs nothing until a value is asked for, and then each node once."""

    def __init__(self, placeholders: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """`placeholders` pairs each fake input, parameter and buffer with the real one."""
        self._real = {node: real for fake, real in placeholders if (node := traced_node(fake))}
        self._values: dict[Node, Any] = {}
        self._last: Node | None = None

    def value(self, node: Node) -> Any:
        """Return what the node holds now, after all in-place operators that were traced so far."""
        root, pending = tracer_root(), self._last.next if self._last else next(iter(node.graph.nodes))
        with without_tracing():
            while pending.op != "root":
                self._values[pending] = self._compute(pending, root)
                self._last, pending = pending, pending.next
        return self._values[node]

    def _compute(self, node: Node, root: torch.nn.Module) -> Any:
        if node.op == "call_function":
            # A node without a type is left from a call that raised.
            is_skipped = (
                nodes.op(node) in _CONTEXT_SWITCHES or nodes.is_assertion(node) or "val" not in node.meta
            )
            return None if is_skipped else nodes.compute(node, self._values)
        value: Any = operator.attrgetter(node.target)(root) if node.op == "get_attr" else self._real.get(node)
        is_writable = isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter)
        return value.clone() if is_writable else value
