"""Carries out a plan on an ONNX graph."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.floats.onnx_flow import FLOAT, SHAPE_READERS, OnnxFlow
from gsurg.passes._shared.lossy.onnx import SPARED, add_cast, nodes_of
from gsurg.passes.fp16.onnx_fusions import layer_norms, shield_norm, shield_product
from gsurg.passes.fp16.plan import HalfPlan
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.graphs import name_of, op

HALF = ir.DataType.FLOAT16
_Slot = tuple[ir.Node, int]


def rewrite(
    graph: ir.Graph,
    flow: OnnxFlow,
    plan: HalfPlan,
    twins: Mapping[object, Any],
    halve: Callable[[ir.Value], ir.TensorProtocol],
) -> None:
    """Convert `graph`, a copy of the flow's. A float32 value keeps its name, and its half form gets a new
    one.

    `twins` maps the flow's nodes and values to those of the copy. `halve` returns a constant in half
    precision.
    """
    names = graphs.Names(graph)
    norms, half = list(layer_norms(list(flow.nodes))), set(plan.half)
    for norm in norms:
        if not (norm.has_own_cast(plan.half) and norm.affine <= half):
            half -= norm.affine
    half_uses: set[_Slot] = set()
    for each in half:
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
        if described.producer in half:
            _computed_in_half(value, [*in_half, *either], names)
        elif described.load is not None and (in_half or described in plan.halved_weights):
            stored = _store(value, halve(original), names)
            _redirect([*in_half, *either], stored)
            if described in plan.halved_weights and value.uses() and not value.is_graph_output():
                value.replace_all_uses_with(add_cast(stored, FLOAT, names.fresh(f"{value.name}_fp32"), names))
            remove_unused([value])
        elif in_half:
            _redirect(in_half, add_cast(value, HALF, names.fresh(f"{value.name}_fp16"), names))
    # CastLike reads its second input only for its type, so the flow lacks it, and it is still float32.
    for node, index in half_uses:
        if (value := node.inputs[index]) is not None and (op(node), index) == ("CastLike", 1):
            node.op_type = "Cast"
            node.resize_inputs(1)
            node.attributes["to"] = ir.AttrInt64("to", HALF)
            remove_unused([value])
    for node in list(nodes_of(graph)):
        if op(node) == "MatMul":
            shield_product(node, names)
    for norm in norms:
        if norm.affine.isdisjoint(half):
            shield_norm([twins[flow.nodes[each]] for each in norm.centring], names)


def _set_result_type(node: ir.Node) -> None:
    if op(node) == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", HALF)
    elif op(node) == "ConstantOfShape":
        fill = graphs.attribute(node, "value", ir.tensor(np.zeros(1, np.float32)))
        node.attributes["value"] = ir.AttrTensor("value", ir.tensor(fill.numpy().astype(np.float16)))


def _computed_in_half(value: ir.Value, half_uses: list[_Slot], names: graphs.Names) -> None:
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


def _redirect(uses: list[_Slot], value: ir.Value) -> None:
    for node, index in uses:
        node.replace_input_with(index, value)
