"""The `fp16` pass on ONNX models."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import cast_input, cast_output, decisions, inline_products
from gsurg.passes._shared.lossy.ports import bridge_types
from gsurg.passes.fp16.choose import DELICATE_PORT, choose
from gsurg.passes.fp16.flow import Op, Value
from gsurg.passes.fp16.onnx_flow import FLOAT, OnnxFlow
from gsurg.passes.fp16.onnx_rewrite import HALF, rewrite
from gsurg.passes.fp16.plan import HalfPlan
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.graph.onnx.tensors import ConvertedTensor
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.verify.gauge import Decisions

_PEAKS = "gsurg::peaks"


def run(
    model: ir.Model, context: PassContext, *, min_snr: float | None, keep: list[str] | None, keep_io: bool
) -> ir.Model:
    model = graphs.clone(model)
    if inline_products(model):
        context.note("inlined the local functions, since they hold matrix products")
    level = _OnnxConvertible(model, context.program)
    plan = choose(level, context, min_snr, keep)
    result: ir.Model = level.version(plan).model
    if not keep_io:
        graph, names = result.graph, graphs.Names(result.graph)
        for value in dict.fromkeys((*graph.inputs, *graph.outputs)):
            if value.type != ir.TensorType(FLOAT) or (value.is_graph_input() and value.is_graph_output()):
                continue
            if value.name in plan.delicate:
                context.decline(name_of(value), DELICATE_PORT)
            else:
                (cast_input if value.is_graph_input() else cast_output)(value, HALF, names)
        bridge_types(context, context.program.succeeded_by(result).signature())
    return result


class _OnnxConvertible:
    def __init__(self, model: ir.Model, program: Program) -> None:
        self._model, self._program = model, program
        self._flow = OnnxFlow(model)
        self.ops: Sequence[Op] = list(self._flow.nodes)
        # One tensor for all versions, so that it is written out once for all their runs.
        self._halve = cache(_halve)

    def decisions(self) -> Decisions:
        return decisions(self._program.model.graph)

    def version(self, plan: HalfPlan) -> Program:
        copy = graphs.clone(self._model)
        twins = dict(zip(_parts(self._model.graph), _parts(copy.graph), strict=True))
        rewrite(copy.graph, self._flow, plan, twins, self._halve)
        return self._program.succeeded_by(copy)

    def peaks(self, feeds: Sequence[Arrays]) -> dict[str, float]:
        """Reduces each value inside the graph, since fetching them all would hold them all in memory."""
        candidates = [
            described
            for value, described in self._flow.values.items()
            if value.graph is self._model.graph
            and described.load is None
            and any(op is not None and op.has_half for op in (described.producer, *described.readers))
        ]
        known = {value.name: peak for value in candidates if (peak := _stored_peak(value)) is not None}
        watched = [value.name for value in candidates if value.name not in known]
        if not watched:
            return known
        copy = graphs.clone(self._model)
        by_name = {name_of(value): value for value in graphs.values_of(copy.graph)}
        # onnxruntime starts from the last of these nodes, so this order lets it free each value early.
        watched.reverse()
        _add_peaks(copy.graph, [by_name[name] for name in watched])
        try:
            session = self._program.succeeded_by(copy).session(Probe(fetch=[_PEAKS]))
            found = np.nan_to_num(np.fmax.reduce([session(each)[_PEAKS] for each in feeds]))
        except RunError:
            return {}  # the budget still finds what overflows
        return known | dict(zip(watched, found.tolist(), strict=True))


def _stored_peak(value: Value) -> float | None:
    """That of a weight behind a Transpose, which need not be watched on every sample."""
    producer = value.producer
    size = producer.inputs[0].magnitudes if producer is not None and producer.kind == "Transpose" else None
    return None if size is None or size.infinite else size.largest


def _halve(value: ir.Value) -> ir.TensorProtocol:
    tensor = graphs.constant(value)
    assert tensor is not None
    return ConvertedTensor(tensor, HALF)


def _parts(graph: ir.Graph) -> Iterator[object]:
    for each in graphs.nested_graphs(graph):
        yield from each
        yield from graphs.values_of(each)


def _add_peaks(graph: ir.Graph, values: Sequence[ir.Value]) -> None:
    write = Builder(graph).at_end(_PEAKS)
    add, zero = write.op, write.floats([[0]])
    # The zero gives an empty tensor a maximum.
    padded = (add("Concat", add("Flatten", add("Abs", value), axis=0), zero, axis=1) for value in values)
    peaks = add("Reshape", add("Concat", *[add("ReduceMax", each) for each in padded], axis=0), [-1])
    peaks.name = _PEAKS
    graph.outputs.append(peaks)
