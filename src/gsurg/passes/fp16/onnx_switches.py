"""A model in which a switch makes each operator round as in half precision.

Building and loading a version takes many times as long as running it, so a search loads this one model instead.
An operator answers for the rounding of its results, and of those operands that no other switch rounds.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.floats.onnx_flow import FLOAT
from gsurg.passes.fp16.onnx_rewrite import HALF
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder


def add_switches(
    graph: ir.Graph, operands: Mapping[ir.Node, Sequence[int]], results: set[ir.Value]
) -> dict[ir.Node, str]:
    """Give each of these nodes a switch, which is a constant to override. `results` are the values to round."""
    names, switches = graphs.Names(graph), {}
    rounded = set(results)
    for node, places in operands.items():
        assert node.graph is not None
        switch = Builder(graph, names).initializer(ir.tensor(np.array(False)), names.fresh("gsurg::switch"))
        switches[node], write = graphs.name_of(switch), Builder(node.graph, names)
        for place in places:
            if (value := node.inputs[place]) is not None and value not in rounded and not _is_widened(value):
                node.replace_input_with(place, _rounding(write.before(node), switch, value))
        for value in results.intersection(node.outputs):
            uses, name = value.uses(), value.name
            result = _rounding(write.after(value), switch, value)
            value.name, result.name = result.name, name
            for reader, place in uses:
                reader.replace_input_with(place, result)
            node.graph.outputs[:] = [result if each is value else each for each in node.graph.outputs]
            result.shape = value.shape
            rounded.add(result)
    return switches


def _is_widened(value: ir.Value) -> bool:
    node = value.producer()
    return node is not None and graphs.op(node) == "Cast" and getattr(node.inputs[0], "dtype", None) == HALF


def _rounding(write: Builder, switch: ir.Value, value: ir.Value) -> ir.Value:
    def branch(*steps: tuple[str, dict[str, int]]) -> ir.Graph:
        nodes, last = [], value
        for operator, attributes in steps:
            nodes.append(ir.node(operator, [last], attributes))
            last = nodes[-1].outputs[0]
            last.name = write.names.fresh("gsurg::rounding")
        last.dtype = FLOAT
        return ir.Graph([], [last], nodes=nodes, name=last.name)

    on, off = branch(("Cast", {"to": HALF}), ("Cast", {"to": FLOAT})), branch(("Identity", {}))
    result = write.op("If", switch, then_branch=on, else_branch=off)
    result.dtype = FLOAT
    return result
