"""The `fp16` pass on ONNX models."""

from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.floats.flow import Op
from gsurg.passes._shared.floats.onnx_flow import FLOAT, OnnxFlow
from gsurg.passes._shared.lossy.onnx import inline_products, with_ports
from gsurg.passes._shared.lossy.ports import bridge_types
from gsurg.passes.fp16.choose import DELICATE_PORT, choose
from gsurg.passes.fp16.onnx_rewrite import HALF, rewrite
from gsurg.passes.fp16.onnx_switches import add_switches
from gsurg.passes.fp16.plan import HalfPlan
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.graph.onnx.tensors import ConvertedTensor
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Switched
from gsurg.surgery.verify.hearing import Heard
from gsurg.surgery.verify.subject import Subject


def run(
    model: ir.Model,
    context: PassContext,
    *,
    min_snr: float | None,
    keep: list[str] | None,
    keep_io: bool,
    **limits: float | None,
) -> ir.Model:
    model = graphs.clone(model)
    if inline_products(model):
        context.note("inlined the local functions, since they hold matrix products")
    level = _OnnxConvertible(model, context.program)
    plan = choose(level, context, min_snr, keep, Heard.limits(limits))
    result: ir.Model = level.version(plan).model
    if keep_io:
        return result
    dtypes = {}
    for value in (*result.graph.inputs, *result.graph.outputs):
        if value.type != ir.TensorType(FLOAT) or (value.is_graph_input() and value.is_graph_output()):
            continue
        if value.name in plan.delicate:
            context.decline(name_of(value), DELICATE_PORT)
        else:
            dtypes[name_of(value)] = HALF
    result = with_ports(result, dtypes)
    bridge_types(context, context.program.succeeded_by(result).signature())
    return result


class _OnnxConvertible:
    def __init__(self, model: ir.Model, program: Program) -> None:
        self._model, self._original, self.program = model, program, program.succeeded_by(model)
        self._flow = OnnxFlow(model)
        self.ops: Sequence[Op] = list(self._flow.nodes)
        # All versions share each halved tensor, so that it is written to disk once for all their runs.
        self._halve = cache(_halve)

    def version(self, plan: HalfPlan) -> Program:
        return self._original.succeeded_by(self._converted(plan)[0])

    def trials(self, plan: HalfPlan) -> Callable[[Set[Op]], Switched]:
        flow = self._flow
        model, twins = self._converted(HalfPlan(set(), plan.halved_weights))
        nodes = {op: twins[node] for op, node in flow.nodes.items() if op in plan.half}
        results = {twins[value] for value, each in flow.values.items() if each.producer in plan.half}
        operands = {node: flow.operands[op] for op, node in nodes.items()}
        switches = add_switches(model.graph, operands, results)
        program, loaded = self._original.succeeded_by(model), dict[bool, Subject]()
        return lambda some: Switched(
            program, {switches[node]: np.array(op in some) for op, node in nodes.items()}, loaded
        )

    def _converted(self, plan: HalfPlan) -> tuple[ir.Model, dict[object, Any]]:
        """Return a copy with the plan carried out, and its twin of each node and value."""
        copy = graphs.clone(self._model)
        twins = dict(zip(_parts(self._model.graph), _parts(copy.graph), strict=True))
        rewrite(copy.graph, self._flow, plan, twins, self._halve)
        return copy, twins


def _halve(value: ir.Value) -> ir.TensorProtocol:
    tensor = graphs.constant(value)
    assert tensor is not None
    return ConvertedTensor(tensor, HALF)


def _parts(graph: ir.Graph) -> Iterator[object]:
    for each in graphs.nested_graphs(graph):
        yield from each
        yield from graphs.values_of(each)
