"""Follows the signal through an ONNX graph, apart from the arithmetic on its shapes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import onnx_ir as ir

from gsurg.passes._shared.signal.operators import ELEMENTWISE, REDUCTIONS, moves_data
from gsurg.surgery.graph.onnx.graphs import RANDOM_OPS, attribute, op, reads, subgraphs
from gsurg.surgery.runtimes.session import Probe, Session

Group = tuple[ir.Node, ...]

_MIXERS = frozenset({"Conv", "ConvTranspose", "DFT", "Einsum", "Gemm", "MatMul"})
_OPAQUE = frozenset({"GRU", "LSTM", "RNN", "STFT", "ConvInteger", "MatMulInteger"})
_READS_NO_DATA = frozenset({"ConstantOfShape", "EyeLike", "Range", "Shape", "Size"})
_READS_ONE = frozenset(
    {"CastLike", "Col2Im", "DFT", "Expand", "Pad", "Reshape", "Resize", "SequenceAt", "Slice", "Split"}
    | {"SplitToSequence", "Squeeze", "Tile", "Unsqueeze"}
)
_DEPTH = 3


class Flow:
    """A value is signal if it depends on the inputs' content. The rest is fixed once the sizes are."""

    def __init__(self, graph: ir.Graph) -> None:
        self.order = {node: index for index, node in enumerate(graph)}
        self.signal: set[ir.Value] = set(graph.inputs)
        for node in graph:
            if op(node) in RANDOM_OPS or self.signal_inputs(node):
                self.signal.update(node.outputs)

    def signal_inputs(self, node: ir.Node) -> list[ir.Value]:
        return [value for value in _data_inputs(node) if value in self.signal]

    def candidates(self, output: ir.Value) -> Iterator[Group]:
        """Nodes that may turn a spectrum into frames: one, or one each for the real and imaginary part.

        They need not be the last that mix channels, since overlap-add may be a convolution too.
        """
        seen: list[Group] = []
        values = [output]
        for _ in range(_DEPTH):
            frontier = tuple(
                node for node in self.upstream(values, _only_combines) if not _only_combines(node)
            )
            values = list(dict.fromkeys(value for node in frontier for value in self.signal_inputs(node)))
            if 0 < len(values) <= 2 and all(op(node) in _MIXERS for node in frontier):
                seen.append(frontier)
                yield frontier
        for node in reversed(self.upstream([output], lambda _: True)):
            if op(node) == "DFT" and attribute(node, "inverse") and (node,) not in seen:
                yield (node,)

    def upstream(self, values: Iterable[ir.Value], through: Callable[[ir.Node], bool]) -> list[ir.Node]:
        """The nodes that the signal passes, in graph order, up to and including the first that end the walk."""
        pending = list(values)
        found: set[ir.Node] = set()
        while pending:
            node = pending.pop().producer()
            if node is not None and node not in found:
                found.add(node)
                if through(node):
                    pending += self.signal_inputs(node)
        return sorted(found, key=self.order.__getitem__)

    def between(self, group: Group, output: ir.Value) -> list[ir.Node]:
        """The group, and the nodes that carry its signal on to the output."""
        reached = {value for node in group for value in node.outputs}
        nodes = list(group)
        for node in self.upstream([output], lambda each: each not in group):
            if node not in group and not reached.isdisjoint(self.signal_inputs(node)):
                nodes.append(node)
                reached.update(node.outputs)
        return nodes

    def linear_part(
        self, group: Group, nodes: list[ir.Node], is_zero: Callable[[ir.Value], bool]
    ) -> list[ir.Node]:
        """Those of `nodes` that may be linear in the group's outputs. Probing finds out if they are."""
        linear = {value for node in group for value in node.outputs}
        part = list(group)
        for node in nodes[len(group) :]:
            if linear.issuperset(self.signal_inputs(node)) and _keeps_linear(node, linear, is_zero):
                part.append(node)
                linear.update(node.outputs)
        return part

    def is_projection(self, node: ir.Node | None) -> bool:
        """Whether this node ends a linear layer or a convolution, bias and all."""
        if node is None or len(signals := self.signal_inputs(node)) != 1:
            return False
        source = op(signals[0].producer())
        if op(node) == "Add":
            return source in _MIXERS or "MatMul" in source
        return op(node) in _MIXERS or "MatMul" in op(node) or (op(node), source) == ("Reshape", "Gemm")


def _data_inputs(node: ir.Node) -> list[ir.Value]:
    if op(node) in _READS_NO_DATA:
        return []
    values = reads(node)
    if op(node) == "If" and moves_data(node):
        inner = {v for graph in subgraphs(node) for each in graph for v in _data_inputs(each)}
        return [values[0], *(value for value in values[1:] if value in inner)]
    return values[:1] if op(node) in _READS_ONE else values


def _only_combines(node: ir.Node) -> bool:
    return not (op(node) in _MIXERS or op(node) in _OPAQUE or node.domain)


def _keeps_linear(node: ir.Node, linear: set[ir.Value], is_zero: Callable[[ir.Value], bool]) -> bool:
    name, inputs = op(node), [value for value in node.inputs if value is not None]
    if name in ("Add", "Sub", "Sum"):
        return all(value in linear or is_zero(value) for value in inputs)
    if name == "Where":
        return all(value in linear or is_zero(value) for value in inputs[1:])
    if name == "Mul":
        return (inputs[0] in linear) != (inputs[1] in linear)
    if name == "Div":
        return inputs[1] not in linear
    if name == "Cast":
        return ir.DataType(attribute(node, "to")).is_floating_point()
    return name in ("Neg", "CastLike") or not (name in ELEMENTWISE or name in REDUCTIONS)


class Probed(Protocol):
    """An ONNX graph, and a way to run it."""

    model: Any

    def session(self, probe: Probe | None = None) -> Session: ...
