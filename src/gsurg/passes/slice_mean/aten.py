"""`slice-mean` on a torch program."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.host.formula import Array
from gsurg.passes.slice_mean.reasoning import LastLayer, slice_mean
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.arrays import to_tensor
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.rebuild import clone, drop_dead_nodes
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext, *, channels: int | None) -> ExportedProgram:
    return slice_mean(_AtenEncoder(program), context, channels)


class _AtenEncoder(Editor):
    def values(self) -> list[Node]:
        return list(self.graph.nodes)

    def op(self, value: Node) -> str:
        return nodes.op(_past_getitem(value))

    def operands(self, value: Node) -> list[Node]:
        return list(_past_getitem(value).all_input_nodes)

    def shape(self, value: Node) -> Sequence[object]:
        return [size if isinstance(size, int) else str(size) for size in nodes.example(value).shape]

    def describe(self, value: Node) -> tuple[str, str]:
        return value.name, nodes.describe_node(value)

    def is_constant(self, value: Node) -> bool:
        return self.value(value) is not None

    def array(self, value: Node) -> Array | None:
        tensor = self.value(value)
        return tensor.detach().numpy() if torch.is_tensor(tensor) and tensor.dtype != torch.bfloat16 else None

    def is_noise(self, value: Node) -> bool:
        return nodes.op(value) in ("randn", "randn_like")

    def has_one_reader(self, value: Node) -> bool:
        return sum(map(nodes.holds_tensors, value.users)) == 1

    def permutation(self, value: Node) -> Sequence[int] | None:
        return nodes.permutation(value)

    def layer(self, value: Node) -> LastLayer | None:
        if nodes.op(value) not in ("conv1d", "conv2d", "conv3d", "linear"):
            return None
        given = nodes.arguments(value)
        weight, bias = (given[name] and self.array(given[name]) for name in ("weight", "bias"))
        if weight is None or (bias is None and given["bias"] is not None) or given.get("groups", 1) != 1:
            return None
        is_unpadded = isinstance(padding := given.get("padding", ()), str) or not any(padding)
        is_pointwise = is_unpadded and {*weight.shape[2:], *given.get("stride", ())} == {1}
        return LastLayer(
            weight, bias, nodes.example(value).ndim - weight.ndim + 1, -weight.ndim, is_pointwise
        )

    def start(self, value: Node, axis: int) -> int | None:
        if nodes.op(value) == "getitem":
            return int(sum(piece.shape[axis] for piece in nodes.example(value.args[0])[: value.args[1]]))
        given = nodes.arguments(value)
        start = given["start"] or 0
        return start if isinstance(start, int) and given.get("step", 1) == 1 else None

    def needs(self, value: Node, given: Collection[Node]) -> set[Node]:
        return nodes.ancestors([value], given.__contains__)

    def clone(self) -> Self:
        return type(self)(clone(self.program))

    def tidy(self) -> None:
        """Leave the program as it is, since torch has one spelling for each of these operators."""

    def slice_first_output(self, axis: int, size: int) -> None:
        name, whole = next(iter(self.outputs().items()))
        mean = self.trace(torch.ops.aten.slice, whole, axis, 0, size, at=self.graph.output_node())
        self.set_outputs(self.outputs() | {name: mean})

    def keep_outputs(self, names: list[str]) -> None:
        self.set_outputs({name: node for name, node in self.outputs().items() if name in names})
        drop_dead_nodes(self.program)

    def silence(self, noises: Iterable[str]) -> None:
        for noise in [node for node in self.graph.nodes if node.name in noises]:
            self.replace(noise, self.trace(lambda x: x * 0, noise, at=noise.next))

    def bypass(self, total: Node, term: Node) -> None:
        total.replace_all_uses_with(term)

    def copy(self, value: Node, *operands: Any, at: Node) -> Node:
        name = f"{value.name}_mean"
        given = [self.constant(to_tensor(x), name) if isinstance(x, np.ndarray) else x for x in operands]
        return self.trace(lambda *x: value.target(*x, *value.args[len(x) :], **value.kwargs), *given, at=at)


def _past_getitem(node: Node) -> Node:
    return node.args[0] if nodes.op(node) == "getitem" else node
