"""Makes random operators repeatable, so that two models can be given the same noise."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gsurg.surgery.formats.onnx.skeleton import proto_subgraphs
from gsurg.surgery.graph.onnx.graphs import RANDOM_OPS
from gsurg.surgery.runtimes.probing.seeds import POOL_SIZE, normal_pool, uniform_pool

_POOLED_OPS = RANDOM_OPS - {"Bernoulli", "Multinomial"}
_FIRST_POOLED_OPSET = 9  # the first with ConstantOfShape and NonZero
FIRST_CAST_LIKE_OPSET = 15
_FIRST_SLICING_OPSET = 10  # the first whose Slice takes computed bounds


class ProtoWriter:
    """Writes protobuf nodes under a prefix that no model uses.

    A probe edits the serialized copy of a model that goes to the runtime. `Builder` works on onnx-ir, and would
    cost a clone and a new serialization for each probe.
    """

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix = f"gsurg::{prefix}"
        self._lists: dict[int, str] = {}

    def add(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{self._prefix}::{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def constant(self, array: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(array)))

    def list_of(self, number: int) -> str:
        """Return a constant list of one int64, which is written only once."""
        if number not in self._lists:
            self._lists[number] = self.constant(np.array([number], np.int64))
        return self._lists[number]

    def tile(self, pool: str, shape: str, opset: int) -> str:
        """Write a tensor of the given shape, filled by repeating a pool of noise."""
        size = self.list_of(POOL_SIZE)
        if opset >= _FIRST_SLICING_OPSET:
            one, zero = self.list_of(1), self.list_of(0)
            count = self.add("ReduceProd", self.add("Concat", shape, one, axis=0))
            repeated = self.add("Tile", pool, self.add("Add", self.add("Div", count, size), one))
            return self.add("Reshape", self.add("Slice", repeated, zero, count), shape)
        ones = self.add("ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, np.float32)))
        index = self.add("NonZero", self.add("Reshape", ones, self.list_of(-1)))
        index = self.add("Sub", index, self.add("Mul", self.add("Div", index, size), size))
        return self.add("Reshape", self.add("Gather", pool, index), shape)


def random_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        in_training = node.op_type == "Dropout" and len(node.input) > 2
        if not node.domain and (node.op_type in RANDOM_OPS or in_training):
            yield node
        for graph in proto_subgraphs(node):
            yield from random_nodes(graph.node)


def pin(graph: onnx.GraphProto, seeds: Mapping[str, int], types: Mapping[str, int], opset: int) -> bool:
    """Replace random operators by fixed noise. `types` has the element type of each one's result, where it is known.

    Return whether some could only be seeded. Those advance with each run, and so need a new session each.
    """
    seeded = False
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        for subgraph in proto_subgraphs(node):
            seeded |= pin(subgraph, seeds, types, opset)
        seed = seeds.get(node.output[0]) if node.output else None
        if seed is not None and node.op_type in _POOLED_OPS and opset >= _FIRST_POOLED_OPSET:
            nodes += _fixed_noise(node, seed, types.get(node.output[0], onnx.TensorProto.FLOAT), opset)
            continue
        if seed is not None:
            seeded = True
            if all(attribute.name != "seed" for attribute in node.attribute):
                node.attribute.append(
                    helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed))
                )
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return seeded


def noise_pool(op_type: str, given: Mapping[str, Any], seed: int) -> Any:
    """Return the numbers that are repeated in place of a random operator with these attributes."""
    if "Normal" in op_type:
        pool = given.get("mean", 0) + given.get("scale", 1) * normal_pool(seed)
    else:
        pool = given.get("low", 0) + (given.get("high", 1) - given.get("low", 0)) * uniform_pool(seed)
    return pool.astype(np.float32)


def _fixed_noise(node: onnx.NodeProto, seed: int, dtype: int, opset: int) -> list[onnx.NodeProto]:
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    write = ProtoWriter(f"noise::{node.output[0]}")
    shape = (
        write.add("Shape", node.input[0])
        if node.input
        else write.constant(np.array(given["shape"], np.int64))
    )
    noise = write.tile(write.constant(noise_pool(node.op_type, given, seed)), shape, opset)
    if node.input and "dtype" not in given and opset >= FIRST_CAST_LIKE_OPSET:
        write.add("CastLike", noise, node.input[0], output=node.output[0])
    else:
        write.add("Cast", noise, to=given.get("dtype", dtype), output=node.output[0])
    return write.nodes
