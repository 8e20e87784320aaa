"""Writes the inverse real DFT as complex ones, for an onnxruntime that refuses it or computes something else."""

import numpy as np
import onnx

from gsurg.surgery.formats.onnx.skeleton import proto_subgraphs
from gsurg.surgery.runtimes.probing.onnx_noise import ProtoWriter

FIRST_RELEASE = "1.27"
"""The first onnxruntime that has it."""


def spell_out(graph: onnx.GraphProto | onnx.FunctionProto, opset: int) -> None:
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        for inner in proto_subgraphs(node):
            spell_out(inner, opset)
        settings = {each.name: each.i for each in node.attribute}
        is_irfft = node.op_type == "DFT" and settings.get("inverse") and settings.get("onesided")
        nodes += _as_complex(node, settings.get("axis", 1), opset) if is_irfft else [node]
    del graph.node[:]
    graph.node.extend(nodes)


def _as_complex(node: onnx.NodeProto, axis_attribute: int, opset: int) -> list[onnx.NodeProto]:
    """Count each bin twice for its mirror image, except the first and the one at the Nyquist frequency."""
    write = ProtoWriter(f"irfft::{node.output[0]}")
    spectrum, length, axis = [*node.input, "", ""][:3]
    zero, one, two, last = map(write.list_of, (0, 1, 2, -1))
    axis = axis or write.constant(np.int64(-2 if opset >= 20 else axis_attribute))
    axes = write.add("Reshape", axis, one)
    if length:
        size = write.add("Reshape", write.add("Cast", length, to=onnx.TensorProto.INT64), one)
    else:
        bins = write.add("Gather", write.add("Shape", spectrum), axes)
        size = write.add("Mul", write.add("Sub", bins, one), two)
    length = write.add("Squeeze", size)

    def inverse_of_first(count: str) -> str:
        part = write.add("Slice", spectrum, zero, count, axes)
        if opset >= 20:
            return write.add("DFT", part, length, axis, inverse=1)
        return write.add("DFT", part, length, axis=axis_attribute, inverse=1)

    with_nyquist = inverse_of_first(write.add("Add", write.add("Div", size, two), one))
    without_nyquist = inverse_of_first(write.add("Div", write.add("Add", size, one), two))
    total = write.add("Sub", write.add("Add", with_nyquist, without_nyquist), inverse_of_first(one))
    write.add("Slice", total, zero, one, last, output=node.output[0])
    return write.nodes
