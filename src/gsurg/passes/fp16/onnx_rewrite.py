"""Carries out a plan on an ONNX graph."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import SPARED, add_cast, nodes_of
from gsurg.passes.fp16.onnx_flow import FLOAT, SHAPE_READERS, OnnxFlow
from gsurg.passes.fp16.plan import HalfPlan
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.graphs import name_of, op

HALF = ir.DataType.FLOAT16
Use = tuple[ir.Node, int]


def rewrite(
    graph: ir.Graph,
    flow: OnnxFlow,
    plan: HalfPlan,
    twins: Mapping[object, Any],
    halve: Callable[[ir.Value], ir.TensorProtocol],
) -> None:
    """`twins` gives the node or value in `graph` for each of the flow's. `halve` gives a constant in half.

    A float32 value keeps its name, and its half-precision form gets a new one.
    """
    names = graphs.Names(graph)
    half_uses: set[Use] = set()
    for each in plan.half:
        node = twins[flow.nodes[each]]
        half_uses.update((node, index) for index in flow.operands[each])
        if each.outputs:
            _set_result_type(node)

    for each in plan.spared:
        twins[flow.nodes[each]].metadata_props[SPARED] = "budget"

    for original, described in flow.values.items():
        value = twins[original]
        uses = [(use.node, use.idx) for use in value.uses()]
        in_half = [use for use in uses if use in half_uses]
        either = [use for use in uses if op(use[0]) in SHAPE_READERS]
        if described.producer in plan.half:
            _computed_in_half(value, [*in_half, *either], names)
        elif described.load is not None and (in_half or described in plan.halved_weights):
            stored = _store(value, halve(original), names)
            _redirect([*in_half, *either], stored)
            if described in plan.halved_weights and value.uses() and not value.is_graph_output():
                _widened_weight(value, stored, names)
            remove_unused([value])
        elif in_half:
            _redirect(in_half, add_cast(value, HALF, names.fresh(f"{value.name}_fp16"), names))
    # A constant that only lends its type is no part of the flow.
    for node, index in half_uses:
        if (value := node.inputs[index]) is not None and (op(node), index) == ("CastLike", 1):
            node.op_type = "Cast"
            node.resize_inputs(1)
            node.attributes["to"] = ir.AttrInt64("to", HALF)
            remove_unused([value])
    for node in list(nodes_of(graph)):
        if op(node) == "MatMul":
            _shield_from_batch_transposes(node, names)


def _shield_from_batch_transposes(product: ir.Node, names: graphs.Names) -> None:
    """Puts a Reshape that changes nothing between a MatMul and a Transpose that moves the first axis.

    On x86, onnxruntime crashes while loading the two with a Cast between them, be it one of its own, if the
    operands differ in rank: https://github.com/microsoft/onnxruntime/issues/28392.
    """
    ranks = {None if value is None or value.shape is None else len(value.shape) for value in product.inputs}
    if len(ranks) == 1 and None not in ranks:
        return
    for index, value in enumerate(product.inputs):
        source, narrow = value, value is not None and value.dtype == HALF
        while source is not None and op(node := source.producer()) in ("Cast", "Identity"):
            assert node is not None
            source = node.inputs[0]
            narrow |= source is not None and source.dtype == HALF
        transpose = None if source is None else source.producer()
        order = graphs.attribute(transpose, "perm", []) if transpose and op(transpose) == "Transpose" else []
        if narrow and value is not None and len(order) > 2 and order[0] == 1:
            assert product.graph is not None
            write = Builder(product.graph, names).before(product)
            product.replace_input_with(index, write.op("Reshape", value, [0] * len(order)))


def _set_result_type(node: ir.Node) -> None:
    if op(node) == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", HALF)
    elif op(node) == "ConstantOfShape":
        fill = graphs.attribute(node, "value", ir.tensor(np.zeros(1, np.float32)))
        node.attributes["value"] = ir.AttrTensor("value", ir.tensor(fill.numpy().astype(np.float16)))


def _computed_in_half(value: ir.Value, half_uses: list[Use], names: graphs.Names) -> None:
    name, graph = name_of(value), value.graph
    others = [(use.node, use.idx) for use in value.uses() if (use.node, use.idx) not in half_uses]
    value.name = names.fresh(f"{name}_fp16")
    value.type = ir.TensorType(HALF)
    if others or value.is_graph_output():
        assert graph is not None
        wide = add_cast(value, FLOAT, name, names)
        wide.doc_string = value.doc_string
        wide.metadata_props.update(value.metadata_props)
        _redirect(others, wide)
        for index, output in enumerate(graph.outputs):
            if output is value:
                graph.outputs[index] = wide


def _store(value: ir.Value, tensor: ir.TensorProtocol, names: graphs.Names) -> ir.Value:
    assert value.graph is not None
    return Builder(value.graph, names).initializer(tensor, names.fresh(f"{value.name}_fp16"))


def _widened_weight(value: ir.Value, stored: ir.Value, names: graphs.Names) -> None:
    wide = add_cast(stored, FLOAT, names.fresh(f"{value.name}_fp32"), names)
    value.replace_all_uses_with(wide)


def _redirect(uses: list[Use], value: ir.Value) -> None:
    for node, index in uses:
        node.replace_input_with(index, value)
