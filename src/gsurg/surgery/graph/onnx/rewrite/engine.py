"""Runs rules to a fixed point.

A sweep takes the nodes in order. What a rule writes goes to the front of the worklist, so each node is
settled before anything that reads it is seen, and one sweep collapses a chain of any length. Further sweeps
pick up the patterns that became possible only when some other reader of a value went away.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from gsurg.surgery.graph.growth import ALLOWANCE_BYTES, Growth
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.constants import is_repeatable
from gsurg.surgery.graph.onnx.analysis.engine import FIRST_OPSET
from gsurg.surgery.graph.onnx.analysis.facts import CONTENT_ELEMENTS
from gsurg.surgery.graph.onnx.analysis.sizes import Symbolic
from gsurg.surgery.graph.onnx.dead_code import DeadCode, is_read
from gsurg.surgery.graph.onnx.graphs import Names, capturing_subgraphs, constant, name_of, nested_graphs, op
from gsurg.surgery.graph.onnx.rewrite import folding
from gsurg.surgery.graph.onnx.rewrite.editor import Editor, Sweep
from gsurg.surgery.graph.onnx.rewrite.pool import Pool
from gsurg.surgery.graph.onnx.rewrite.rules import Decline, Replacement, RuleSet
from gsurg.surgery.graph.onnx.rewrite.splicing import Splicer
from gsurg.surgery.graph.onnx.rewrite.storing import choose_stored

if TYPE_CHECKING:
    from gsurg.surgery.run.context import Context

_MOST_SWEEPS = 30  # a guard against rules that undo one another
_TINY_BYTES = 256
"""A result this small takes about as much room as the node that it replaces, so it does not count as growth."""


def rewrite(model: ir.Model, rules: RuleSet, context: Context, *, max_growth_mb: float, merge: bool) -> None:
    """Fold constants, remove dead code and apply `rules`. With `merge`, also merge equal nodes and weights."""
    _Engine(model, rules, context, Growth(max_growth_mb), merge).run()


class _Engine:
    def __init__(
        self, model: ir.Model, rules: RuleSet, context: Context, growth: Growth, merge: bool
    ) -> None:
        self._graph, self._context, self._merge = model.graph, context, merge
        names = Names(model.graph)
        self._known = Analysis(model)
        self._rules = RuleSet(rules, folding.RULES).by_root if self._known.opset >= FIRST_OPSET else {}
        self._pool = Pool(model.graph, names)
        self._dead = DeadCode()
        self._splicer = Splicer(names, self._known.opset, self._dead)
        self._editor = Editor(self._known, self._pool, names, self._dead.nodes, growth)
        self._growth = growth
        self._unstored: list[ir.Node] = []
        self._declined: dict[ir.Node, str] = {}
        self._changed = False

    def run(self) -> None:
        self._dead.collect(self._pool.gather())
        self._dead.remove_nodes()
        self._merge_weights(math.inf)
        for _ in range(_MOST_SWEEPS):
            self._changed, self._unstored, self._declined = False, [], {}
            self._sweep(self._graph)
            self._store()
            self._merge_weights(ALLOWANCE_BYTES)  # comparing a large result would mean computing it twice
            if not (self._dead.remove_nodes() or self._changed):
                break
        self._dead.collect(
            value for graph in nested_graphs(self._graph) for value in graph.initializers.values()
        )
        self._dead.remove_initializers()
        for node, reason in (self._known.unevaluated | self._declined).items():
            if node not in self._dead.nodes:
                self._context.decline(f"{node.op_type} {node.name or name_of(node.outputs[0])!r}", reason)

    def _merge_weights(self, most_bytes: float) -> None:
        if self._merge and (readers := self._pool.merge_weights(most_bytes)):
            self._changed = True
            self._context.changed("duplicate-weight", readers)

    def _sweep(self, graph: ir.Graph) -> None:
        sweep, dead = Sweep(), self._dead.nodes
        for value in graph.inputs:
            self._note_sizes(value, sweep)
        worklist = deque(graph)
        while worklist:
            node = worklist.popleft()
            if node in dead:
                continue
            if not any(map(is_read, node.outputs)):
                self._dead.collect(node.outputs)
                continue
            if op(node) == "Constant":
                continue
            for subgraph in capturing_subgraphs(node):
                self._sweep(subgraph)
            self._known.visit(node)
            written = self._settle(node, sweep)
            if written is None:
                self._remember(node, sweep)
            else:
                worklist.extendleft(reversed(written))

    def _settle(self, node: ir.Node, sweep: Sweep) -> list[ir.Node] | None:
        """Fold, merge or rewrite the node. Return the new nodes, or None if it stays."""
        editor = self._editor
        editor.start(node, sweep)
        tensors = self._results(node)
        if tensors is not None and all(map(_is_tiny, tensors)):
            return self._fold(node, tensors)
        twin = self._twin(node, sweep) if self._merge else None
        if twin and (written := self._apply("common-subexpression", node, twin)) is not None:
            return written
        for rule in self._rules.get(op(node), ()):
            try:
                replacement = rule(node, editor)
            except Decline as reason:
                self._declined[node] = str(reason)
                continue
            except (IndexError, ValueError):
                if editor.written or self._known.shape(node.outputs[0]) is not None:
                    raise
                continue  # an invalid node, as in a branch that these shapes never take
            if (written := self._apply(rule.__name__, node, replacement)) is not None:
                return written
        if tensors is not None:
            self._unstored.append(node)
        return None

    def _results(self, node: ir.Node) -> list[ir.TensorProtocol | None] | None:
        tensors = [self._known[value].tensor for value in node.outputs]
        named = (tensor for tensor, value in zip(tensors, node.outputs, strict=True) if value.name)
        return tensors if all(tensor is not None for tensor in named) else None

    def _fold(self, node: ir.Node, tensors: Sequence[ir.TensorProtocol | None]) -> list[ir.Node] | None:
        in_main = node.graph is self._graph
        constants = [
            self._pool.add(tensor, name_of(value), name_is_free=in_main and not value.is_graph_output())
            if tensor is not None and is_read(value)
            else None
            for value, tensor in zip(node.outputs, tensors, strict=True)
        ]
        return self._apply("fold", node, constants)

    def _store(self) -> None:
        nodes = [node for node in self._unstored if node not in self._dead.nodes]
        for node, reason in choose_stored(nodes, self._known, self._growth).items():
            if op(node) == "Identity" and node.outputs[0].is_graph_output() and constant(node.inputs[0]):
                continue  # an output needs a node of its own
            if reason is None:
                self._editor.start(node, Sweep())
                self._fold(node, self._results(node) or ())
            else:
                self._declined[node] = reason

    def _apply(self, rule: str, node: ir.Node, replacement: Replacement) -> list[ir.Node] | None:
        if replacement is None:
            return None
        news = [replacement] if isinstance(replacement, ir.Value) else replacement
        pairs = [(old, new) for old, new in zip(node.outputs, news, strict=False) if new is not None]
        pairs += [(other.outputs[0], new) for other, new in self._editor.also_replaced]
        names = [name_of(old) for old, _ in pairs]
        written = self._splicer.replace(node, pairs, self._editor)
        if written is not None:
            self._changed = True
            self._context.changed(rule.replace("_", "-"), names)
        return written

    def _twin(self, node: ir.Node, sweep: Sweep) -> Sequence[ir.Value] | None:
        """Find earlier values that equal the node's outputs, by how they are computed or by their elements."""
        if op(node) == "Identity" or not is_repeatable(node, self._known):
            return None
        content = self._known[node.outputs[0]].content
        holder = None if content is None else self._editor.holder(content.shape, content.ravel().tolist())
        if holder and len(node.outputs) == 1:
            return [holder]
        twin = sweep.twins.get(key := _signature(node))
        if twin is None or twin in self._dead.nodes:
            sweep.twins[key] = node
            return None
        return twin.outputs

    def _remember(self, node: ir.Node, sweep: Sweep) -> None:
        sweep.visited.add(node)
        facts = self._known[node.outputs[0]]
        if facts.content is not None and facts.tensor is None:
            sweep.holders[facts.content.shape, tuple(facts.content.flat)] = node.outputs[0]
        if op(node) == "Shape" and node.inputs[0] is not None:
            self._note_sizes(node.inputs[0], sweep)

    def _note_sizes(self, value: ir.Value, sweep: Sweep) -> None:
        for axis, size in enumerate(self._known.shape(value) or ()):
            if isinstance(size, Symbolic):
                sweep.measured.setdefault(size, (value, axis))


def _is_tiny(tensor: ir.TensorProtocol | None) -> bool:
    return tensor is None or tensor.nbytes <= _TINY_BYTES


def _signature(node: ir.Node) -> Hashable:
    attributes = frozenset((name, _hashable(attribute)) for name, attribute in node.attributes.items())
    # Constants are pooled, so equal inputs are the same objects.
    commutes = node.op_type in ("Add", "Mul")
    inputs = frozenset(node.inputs) if commutes else tuple(node.inputs)
    return node.op_type, inputs, attributes, tuple(bool(value.name) for value in node.outputs)


def _hashable(attribute: ir.Attr) -> Hashable:
    value = attribute.value
    if attribute.type == ir.AttributeType.TENSOR:
        return value.dtype, repr(value.numpy().tolist()) if value.size <= CONTENT_ELEMENTS else id(value)
    return repr(value)  # which tells 0.0 from -0.0
