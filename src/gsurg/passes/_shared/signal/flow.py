"""Follows the signal through an ONNX graph, ignoring the arithmetic on shapes."""

from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse
from typing import Any, Protocol

import onnx_ir as ir

from gsurg.passes._shared.signal.operators import ELEMENTWISE, REDUCTIONS, moves_data
from gsurg.surgery.graph.onnx.graphs import RANDOM_OPS, attribute, op, reads, subgraphs
from gsurg.surgery.runtimes.session import Probe, Session

Transform = tuple[ir.Node, ...]
"""The nodes that turn a spectrum into frames: one, or one each for the real and the imaginary part."""

_MIXES_CHANNELS = frozenset({"Conv", "ConvTranspose", "DFT", "Einsum", "Gemm", "MatMul"})
_OTHER_LAYERS = frozenset({"GRU", "LSTM", "RNN", "STFT", "ConvInteger", "MatMulInteger"})
_READS_NO_DATA = frozenset({"ConstantOfShape", "EyeLike", "Range", "Shape", "Size"})
_FIRST_INPUT_IS_DATA = frozenset(
    {"CastLike", "Col2Im", "DFT", "Expand", "Pad", "Reshape", "Resize", "SequenceAt", "Slice", "Split"}
    | {"SplitToSequence", "Squeeze", "Tile", "Unsqueeze"}
)
_LAYERS_SEARCHED = 3  # overlap-add, the Fourier basis, and one to spare; each costs a round of probing


class SignalFlow:
    """Knows which values are signal: those that depend on the inputs' content, and not only on their sizes."""

    def __init__(self, graph: ir.Graph) -> None:
        self.opset: int = graph.opset_imports.get("", 0)
        self.order = {node: index for index, node in enumerate(graph)}
        self.signal: set[ir.Value] = set(graph.inputs)
        for node in graph:
            if op(node) in RANDOM_OPS or self.signal_inputs(node):
                self.signal.update(node.outputs)

    def signal_inputs(self, node: ir.Node) -> list[ir.Value]:
        return [value for value in _data_inputs(node) if value in self.signal]

    def feeding(self, nodes: Iterable[ir.Node]) -> list[ir.Value]:
        return list(dict.fromkeys(value for node in nodes for value in self.signal_inputs(node)))

    def candidates(self, output: ir.Value) -> Iterator[Transform]:
        """Yield the nodes that may be the inverse transform of an iSTFT behind `output`, nearest first.

        They need not be the last nodes that mix channels, since overlap-add may be a convolution too.
        """
        seen: list[Transform] = []
        values = [output]
        for _ in range(_LAYERS_SEARCHED):
            frontier = self.nearest_layers(values)
            values = self.feeding(frontier)
            if 0 < len(values) <= 2 and all(op(node) in _MIXES_CHANNELS for node in frontier):
                seen.append(frontier)
                yield frontier
        for node in reversed(self.upstream([output], lambda _: True)):
            if op(node) == "DFT" and attribute(node, "inverse") and (node,) not in seen:
                yield (node,)

    def nearest_layers(self, values: Iterable[ir.Value]) -> Transform:
        """List the last nodes that mix channels on the way to `values`."""
        return tuple(filterfalse(_keeps_channels_apart, self.upstream(values, _keeps_channels_apart)))

    def upstream(self, values: Iterable[ir.Value], through: Callable[[ir.Node], bool]) -> list[ir.Node]:
        """List in graph order the nodes that carry signal to `values`, going back only past those with `through`."""
        pending = list(values)
        found: set[ir.Node] = set()
        while pending:
            node = pending.pop().producer()
            if node is not None and node not in found:
                found.add(node)
                if through(node):
                    pending += self.signal_inputs(node)
        return sorted(found, key=self.order.__getitem__)

    def between(self, transform: Transform, output: ir.Value) -> list[ir.Node]:
        """List the transform's nodes, and then those that carry its signal on to the output."""
        reached = {value for node in transform for value in node.outputs}
        nodes = list(transform)
        for node in self.upstream([output], lambda each: each not in transform):
            if node not in transform and not reached.isdisjoint(self.signal_inputs(node)):
                nodes.append(node)
                reached.update(node.outputs)
        return nodes

    def linear_part(
        self, transform: Transform, nodes: list[ir.Node], is_zero: Callable[[ir.Value], bool]
    ) -> list[ir.Node]:
        """Keep those of `nodes` that may be linear in the transform's outputs. Probing later shows if they are."""
        linear = {value for node in transform for value in node.outputs}
        part = list(transform)
        for node in nodes[len(transform) :]:
            if linear.issuperset(self.signal_inputs(node)) and _keeps_linear(node, linear, is_zero):
                part.append(node)
                linear.update(node.outputs)
        return part

    def is_projection(self, node: ir.Node | None) -> bool:
        """Return whether the node is the end of a linear layer or a convolution, including its bias."""
        if node is None or len(signals := self.signal_inputs(node)) != 1:
            return False
        source = op(signals[0].producer())
        layer = source if op(node) == "Add" else op(node)
        return layer in _MIXES_CHANNELS or "MatMul" in layer or (op(node), source) == ("Reshape", "Gemm")


def names_around(nodes: Iterable[ir.Node]) -> list[str]:
    """List the names of all that the nodes read and write."""
    return list(dict.fromkeys(v.name for node in nodes for v in (*reads(node), *node.outputs) if v.name))


def _data_inputs(node: ir.Node) -> list[ir.Value]:
    if op(node) in _READS_NO_DATA:
        return []
    values = reads(node)
    if op(node) == "If" and moves_data(node):
        inner = {v for graph in subgraphs(node) for each in graph for v in _data_inputs(each)}
        return [values[0], *(value for value in values[1:] if value in inner)]
    return values[:1] if op(node) in _FIRST_INPUT_IS_DATA else values


def _keeps_channels_apart(node: ir.Node) -> bool:
    return not (op(node) in _MIXES_CHANNELS or op(node) in _OTHER_LAYERS or node.domain)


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


class GraphView(Protocol):
    """An ONNX graph and a way to run it: an ONNX program itself, or the mirror of a torch program."""

    model: Any

    def session(self, probe: Probe | None = None) -> Session: ...
