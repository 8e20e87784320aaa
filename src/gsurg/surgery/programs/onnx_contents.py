"""What an ONNX model's values hold: the stored ones themselves, and the sizes and times of the computed ones."""

import re
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.runtimes.timing.by_node import Profiler

_PASS_ON = frozenset({"Identity", "If", "Loop", "OptionalGetElement"})


def stored_values(program: Program) -> Iterator[tuple[str, Any]]:
    for graph in graphs.all_graphs(program.model):
        for value in graphs.values_of(graph):
            if (tensor := graphs.constant(value)) is not None and tensor.dtype != ir.DataType.STRING:
                yield graphs.name_of(value), tensor.numpy()


def element_counts(program: Program, feeds: Arrays) -> dict[str, int]:
    """Count the elements of each tensor by running the model with a Size node after each, which holds no memory."""
    model = program.copy_model()
    builder, counted = Builder(model.graph), {}
    for node in list(model.graph):
        for value in node.outputs:
            if value.name and _is_tensor(node, value):
                counted[value.name] = graphs.name_of(builder.after(value).op("Size", value))
    if not counted or "" not in model.opset_imports:
        return {}
    results = program.succeeded_by(model).session(Probe(fetch=list(counted.values())))(feeds)
    # A streaming model gives a count for each of its fixed pieces.
    return {name: int(results[size].sum()) for name, size in counted.items()}


def time_shares(program: Program, feeds: Arrays) -> dict[str, float]:
    model = program.copy_model()
    outputs = [next(filter(None, map(graphs.name_of, node.outputs)), "") for node in model.graph]
    for index, node in enumerate(model.graph):  # their own names may be missing or repeated
        node.name = f"gsurg{index}node"
    run = program.succeeded_by(model).session(Probe(), profiler := Profiler())
    run(feeds)
    run(feeds)
    times = dict.fromkeys(outputs, 0)
    for name, time in profiler.microseconds().items():
        if found := re.match(r"gsurg(\d+)node", name):  # a fused node's name starts with that of a part
            times[outputs[int(found[1])]] += time
    total = sum(times.values())
    return {name: time / total for name, time in times.items() if time}


def _is_tensor(node: ir.Node, value: ir.Value) -> bool:
    if value.type is not None:
        return isinstance(value.type, ir.TensorType) and node.op_type != "Constant"
    is_known = node.domain in ("", "com.microsoft")
    return is_known and node.op_type not in graphs.CONTAINER_OPS | _PASS_ON | {"Constant"}
