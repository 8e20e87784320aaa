"""`slice-mean` on ONNX."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.passes._shared.cleanup import casts, control, no_ops, slices
from gsurg.passes.slice_mean.reasoning import LastLayer, slice_mean
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.shapes import permutation
from gsurg.surgery.graph.onnx.analysis.slices import cuts
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import ancestors, attribute, clone, name_of, op, reads, replace_value
from gsurg.surgery.graph.onnx.rewrite import RuleSet, rewrite
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.run.context import PassContext

# These rules reduce each exporter's spelling of a split to one Split node, with constant weights before it.
_TIDYING = RuleSet(no_ops.RULES, casts.RULES, control.RULES, slices.RULES)


def run(model: ir.Model, context: PassContext, *, channels: int | None) -> None:
    slice_mean(_OnnxEncoder(model, context), context, channels)


class _OnnxEncoder:
    def __init__(self, model: ir.Model, context: PassContext) -> None:
        self._model, self._graph, self._context = model, model.graph, context

    @cached_property
    def _known(self) -> Analysis:
        return Analysis.of(self._model)

    def outputs(self) -> dict[str, ir.Value]:
        return {name_of(value): value for value in self._graph.outputs}

    def values(self) -> list[ir.Value]:
        return [value for node in self._graph for value in node.outputs]

    def op(self, value: ir.Value) -> str:
        return op(value.producer()).lower()

    def operands(self, value: ir.Value) -> list[ir.Value]:
        inputs = reads(_node(value)) if value.producer() else []
        return inputs[:1] if self.op(value) in ("expand", "reshape") else inputs

    def shape(self, value: ir.Value) -> Sequence[object]:
        return self._known.shape(value) or ()

    def describe(self, value: ir.Value) -> tuple[str, str]:
        return name_of(value), describe_node(_node(value))

    def is_constant(self, value: ir.Value) -> bool:
        return self._known[value].tensor is not None

    def array(self, value: ir.Value) -> Array | None:
        return self._known[value].array

    def is_noise(self, value: ir.Value) -> bool:
        return self.op(value) in ("randomnormal", "randomnormallike") and not attribute(_node(value), "mean")

    def has_one_reader(self, value: ir.Value) -> bool:
        return len(value.consumers()) == 1 and not value.is_graph_output()

    def permutation(self, value: ir.Value) -> Sequence[int] | None:
        return permutation(_node(value), len(self.shape(value))) if self.op(value) == "transpose" else None

    def layer(self, value: ir.Value) -> LastLayer | None:
        if self.op(value) not in ("conv", "gemm", "matmul") or attribute(_node(value), "group", 1) != 1:
            return None
        node = _node(value)
        weight, *biases = map(self.array, reads(node)[1:])
        if weight is None or weight.ndim < 2 or any(each is None for each in biases):
            return None
        bias = biases[0] if biases else None
        if op(node) != "Conv":
            weight_axis = -2 if attribute(node, "transB") else -1
            return LastLayer(weight, bias, len(self.shape(value)) - 1, weight_axis, False)
        is_pointwise = {*weight.shape[2:], *attribute(node, "strides", ())} == {1}
        return LastLayer(weight, bias, 1, -weight.ndim, is_pointwise and not any(attribute(node, "pads", ())))

    def start(self, value: ir.Value, axis: int) -> int | None:
        if op(node := _node(value)) == "Split":
            first = self.shape(node.outputs[0])[axis] if value.index() else 0
            return first if len(node.outputs) == 2 and isinstance(first, int) else None
        cut = (cuts(node, self._known) or {}).get(axis)
        return cut.start if cut and cut.step == 1 and isinstance(cut.start, int) else None

    def needs(self, value: ir.Value, given: Collection[ir.Value]) -> set[ir.Value]:
        return {value, *(v for node in ancestors([value], given) if op(node) != "Shape" for v in reads(node))}

    def clone(self) -> Self:
        return type(self)(clone(self._model), self._context)

    def tidy(self) -> None:
        rewrite(self._model, _TIDYING, self._context, max_growth_mb=0, merge=False)
        vars(self).pop("_known", None)

    def slice_first_output(self, axis: int, size: int) -> None:
        whole, write = self._graph.outputs[0], Builder(self._graph).at_end("mean")
        dims: list[Any] = list(whole.shape or [None] * len(self.shape(whole)))
        dims[axis] = size
        mean = self._graph.outputs[0] = write.slice(whole, axis, 0, size)
        mean.name, mean.type, mean.shape = whole.name, whole.type, ir.Shape(dims)
        whole.name = write.names.fresh(f"{whole.name}_both")

    def keep_outputs(self, names: list[str]) -> None:
        self._graph.outputs[:] = [value for value in self._graph.outputs if value.name in names]
        prune(self._graph)

    def silence(self, noises: Iterable[str]) -> None:
        for value in self.values():
            if name_of(value) in noises and self.is_noise(value):
                _node(value).attributes["scale"] = ir.AttrFloat32("scale", 0.0)

    def bypass(self, total: ir.Value, term: ir.Value) -> None:
        self.replace(total, Builder(self._graph).before(_node(total)).op("Identity", term))

    def copy(self, value: ir.Value, *operands: ir.Value | Array | None, at: ir.Value) -> ir.Value:
        return Builder(self._graph).before(_node(at)).copy(_node(value), *operands)

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        spare = new.name
        replace_value(old, new)
        old.name = spare

    def finish(self) -> ir.Model:
        return self._model


def _node(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node
