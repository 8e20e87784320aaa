"""Rewrites a model's protobuf into the variation that a probe asks for."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

from gsurg.surgery.formats.onnx.skeleton import proto_subgraphs
from gsurg.surgery.runtimes.probing.onnx_noise import ProtoWriter
from gsurg.surgery.runtimes.probing.seeds import nudge_steps
from gsurg.surgery.runtimes.session import MOST_HALF_ULPS, NUDGE, Probe

# Neighbouring values need different noise, but a pool for each value would make a large graph slow to load.
_NUDGE_POOLS = 13


def vary(graph: onnx.GraphProto, probe: Probe, opset: int) -> dict[str, str]:
    """Build the probe into the graph. Return the name of the output that holds each wanted value."""
    wanted = [output.name for output in graph.output] if probe.fetch is None else probe.fetch
    computed = _override(graph, probe.override)
    outputs = {name: computed.get(name, name) for name in wanted}
    if probe.nudge:
        _nudge(graph, probe.nudge, opset)
    if probe.fetch is not None or computed:
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs.values()))
        _prune(graph)
    return outputs


def drop_annotations(graph: onnx.GraphProto) -> None:
    """Remove what an exporter notes on each node. That is most of its size, which every probe would copy and parse."""
    for each in (*graph.node, *graph.value_info):
        each.ClearField("metadata_props")
        each.ClearField("doc_string")


def widen_fourier_ops(graph: onnx.GraphProto, float32_values: Iterable[str]) -> None:
    """Compute the DFT and STFT nodes that give these values in float64.

    In float32, onnxruntime's are only about 80 dB accurate unless the size is a power of two. That would
    make the original the less exact side of a comparison.
    """
    chosen = set(float32_values)
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if not chosen.intersection(node.output):
            nodes.append(node)
            continue
        result = node.output[0]
        write = ProtoWriter(f"wide::{result}")
        for index in (0, 2) if node.op_type == "STFT" else (0,):
            if index < len(node.input) and node.input[index]:
                node.input[index] = write.add("Cast", node.input[index], to=onnx.TensorProto.DOUBLE)
        node.output[0] = f"gsurg::wide::{result}"
        write.nodes.append(node)
        write.add("Cast", node.output[0], to=onnx.TensorProto.FLOAT, output=result)
        nodes += write.nodes
    _replace(graph.node, nodes)


def _override(graph: onnx.GraphProto, examples: Mapping[str, Any]) -> dict[str, str]:
    """Turn computed or stored values into inputs. Return the new names of what their nodes compute."""
    computed = {}
    for node in graph.node if examples else ():
        for index, name in enumerate(node.output):
            if name in examples:
                node.output[index] = computed[name] = f"gsurg::computed::{name}"
                graph.input.append(_input_like(name, examples[name]))
    if stored := [tensor.name for tensor in graph.initializer if tensor.name in examples]:
        for named in (graph.input, graph.initializer):
            _replace(named, [item for item in named if item.name not in stored])
        graph.input.extend(_input_like(name, examples[name]) for name in stored)
    _replace(graph.value_info, [info for info in graph.value_info if info.name not in computed])
    return computed


def _input_like(name: str, example: Any) -> onnx.ValueInfoProto:
    if isinstance(example, list):
        dtype = example[0].dtype if example else np.dtype(np.float32)
        return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(example.dtype), None)


def _nudge(graph: onnx.GraphProto, nudged: Mapping[str, tuple[str, float]], opset: int) -> None:
    """Multiply each of these values by factors that differ from 1 by a random part of NUDGE ulps."""
    graph.input.append(helper.make_tensor_value_info(NUDGE, onnx.TensorProto.FLOAT, []))
    write, factors = ProtoWriter("nudge"), {}
    for count, node in enumerate(graph.node):
        write.nodes.append(node)
        for index, name in enumerate(node.output):
            if name not in nudged:
                continue
            if (key := (*nudged[name], count % _NUDGE_POOLS)) not in factors:
                factors[key] = _nudge_factors(write, np.dtype(key[0]), *key[1:])
            node.output[index] = exact = f"gsurg::exact::{name}"
            write.add("Mul", exact, write.tile(factors[key], write.add("Shape", exact), opset), output=name)
    _replace(graph.node, write.nodes)


def _nudge_factors(write: ProtoWriter, dtype: np.dtype[Any], gain: float, seed: int) -> str:
    ulps = write.add("Mul", NUDGE, write.constant(np.float32(gain)))
    if dtype.itemsize <= 2:
        low, high = (write.constant(np.float32(sign * MOST_HALF_ULPS)) for sign in (-1, 1))
        ulps = write.add("Max", write.add("Min", ulps, high), low)
    steps = write.constant(nudge_steps(float(ml_dtypes.finfo(dtype).eps), seed).astype(np.float32))
    part = write.add("Cast", write.add("Mul", steps, ulps), to=helper.np_dtype_to_tensor_dtype(dtype))
    return write.add("Sub", write.constant(np.ones((), dtype)), part)


def _prune(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    kept = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(_reads(node))
    _replace(graph.node, kept[::-1])
    for named in (graph.input, graph.initializer):
        _replace(named, [item for item in named if item.name in needed])


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in proto_subgraphs(node):
        for inner in graph.node:
            yield from _reads(inner)


def _replace(repeated: Any, items: list[Any]) -> None:
    del repeated[:]
    repeated.extend(items)
