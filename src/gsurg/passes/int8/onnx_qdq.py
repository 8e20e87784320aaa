"""The form for accelerators: QuantizeLinear and DequantizeLinear around each operator, with one scale for a tensor."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.floats import structure
from gsurg.passes._shared.floats.flow import MOVERS, Op, Value, values_of
from gsurg.passes._shared.floats.onnx_flow import OnnxFlow
from gsurg.passes._shared.lossy.keep import KEPT, select
from gsurg.passes._shared.lossy.onnx import nodes_of
from gsurg.passes._shared.quantization.layout import Layout
from gsurg.passes._shared.quantization.matrix import Matrix, Use
from gsurg.passes._shared.quantization.onnx_unpack import Unpacker, in_order_of, lazily, replace_operand
from gsurg.passes.int8.activations import LARGEST_BIAS
from gsurg.passes.int8.form import FEEDS_AMPLIFIER, Calibration, Int8Options, Part, Progress, Weight
from gsurg.passes.int8.ranges import Range, measure
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.graphs import name_of, op, operand
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext

_WITH_BIAS = frozenset({"Conv", "ConvTranspose", "Gemm", "LayerNormalization", "InstanceNormalization"})
_WITH_CONSTANT_DATA = _WITH_BIAS | {"Add", "Sub", "Mul", "Div", "Concat", "Where", "PRelu", "MatMul"}
"""Other operators' constants are settings, such as an exponent or a limit, and stay exact."""
_PLAIN_WORK = 0.05
"""What any other operator gains in integers, where a product gains 1."""
_LARGEST_VALUE = 1e4
"""A value beyond this holds a mask, which would leave no steps for the rest."""


class Scale(NamedTuple):
    step: Any
    zero: Any


class QdqForm:
    name, has_other_widths, stores_spared = "qdq", False, True

    def __init__(
        self, program: Program, matrices: Sequence[Matrix], context: PassContext, request: Int8Options
    ) -> None:
        self.program, self._context, self._keep = program, context, request.keep
        self.matrices: Sequence[Matrix] = [
            each for each in matrices if all(use.dtype == np.float32 for use in each.uses)
        ]
        for matrix in matrices:
            if matrix not in self.matrices:
                context.decline(matrix.name, "the qdq form needs float32; run fp32 first")
        # TensorRT takes only signed activations with a zero of 0, and quantizes a bias itself.
        self._is_symmetric = context.target == "tensorrt"
        self._dtype = np.dtype("int8" if self._is_symmetric else f"uint{request.activations}")
        self._flow = OnnxFlow(program.model)
        self._scales: dict[str, Scale] = {}
        self._codes = cache(_codes)

    def calibrate(self, samples: Sequence[Arrays], progress: Progress) -> Calibration:
        steps = {matrix: np.ones(matrix.channels, np.float32) for matrix in self.matrices}
        if not samples:
            return Calibration({}, steps)
        ops = self._candidates()
        wanted = [(value.name, None) for value in values_of(ops) if not value.is_static]
        ranges = {name: each for (name, _), each in measure(self.program, samples, wanted, progress).items()}
        for value in values_of(ops):
            seen = ranges.get(_range_source(value, ops).name)
            if seen is not None and seen.is_usable and max(-seen.low[0], seen.high[0]) < _LARGEST_VALUE:
                self._scales[value.name] = self._scale(seen)
        work: dict[Part, float] = {}
        for each in ops:
            if all(value.is_static or value.name in self._scales for value in values_of([each])):
                work[each] = 1 if each.is_product else _PLAIN_WORK
            else:
                self._context.decline(
                    each.label.name, "on the samples, its values are all zero or hold a mask"
                )
        return Calibration(work, steps)

    def _candidates(self) -> dict[Op, None]:
        """List the operators that nothing keeps in float, and decline the others."""
        ops, graph = list(self._flow.nodes), self.program.model.graph
        named = select(self._keep, [each.label for each in ops])
        exact = dict.fromkeys(structure.feeding_durations_or_phases(ops, self.program), FEEDS_AMPLIFIER)
        exact |= dict.fromkeys(
            structure.whole_numbers(ops), "it counts in whole numbers, which must stay exact"
        )
        # An accelerator computes a norm that is a single operator in higher precision inside.
        exact |= {o: why for o, why in structure.reasons(ops).items() if not o.kind.endswith("Normalization")}
        exact |= {each: KEPT for each in ops if each.label in named}
        chosen: dict[Op, None] = {}
        for each, node in self._flow.nodes.items():
            if each.is_static or not (each.has_half and each.inputs and each.outputs):
                continue
            reason = exact.get(each) or ("it is inside a branch or a loop" if node.graph is not graph else "")
            if reason:
                self._context.decline(each.label.name, reason)
            else:
                chosen[each] = None
        return chosen

    def _scale(self, seen: Range) -> Scale:
        low, high, limits = float(seen.low[0]), float(seen.high[0]), np.iinfo(self._dtype)
        step = (max(-low, high) if self._is_symmetric else high - low) / limits.max or 1.0
        zero = 0 if self._is_symmetric else round(-low / step)
        return Scale(np.array(step, np.float32), np.array(zero, self._dtype))

    def version(self, weights: Mapping[Matrix, Weight], integer: Collection[Part]) -> Program:
        copy = self.program.copy_model()
        twins = dict(zip(nodes_of(self.program.model.graph), nodes_of(copy.graph), strict=True))
        unpacker = Unpacker(copy)
        steps: dict[ir.Value | None, Any] = {}
        for matrix, weight in weights.items():
            for use in (
                Use(twins[each.node], each.operand, each.dtype, each.layout, None) for each in matrix.uses
            ):
                value = self._dequantized(unpacker, matrix, weight, use)
                steps[value] = weight.quantized.scales()[:, 0]
                replace_operand(use, value)
        chosen = {twins[node]: each for each, node in self._flow.nodes.items() if each in integer}
        rounded: dict[ir.Value, ir.Value] = {}
        for node, each in chosen.items():
            self._surround(node, self._flow.operands[each], unpacker.builder, rounded, steps)
        return self.program.succeeded_by(copy)

    def name_of(self, part: Part) -> str:
        assert isinstance(part, Op)
        return part.label.name

    def _dequantized(self, unpacker: Unpacker, matrix: Matrix, weight: Weight, use: Use) -> ir.Value:
        write, layout = unpacker.before(use.node), use.layout
        scales = weight.quantized.scales()[:, 0]
        stored = layout if layout.row_axes == 1 else Layout(matrix.shape, (0, 1))
        codes = unpacker.store(self._codes(weight, stored), f"{matrix.name}_q8")
        steps, zeros = np.where(scales > 0, scales, np.float32(1)), np.zeros(len(scales), np.int8)
        value = write.op("DequantizeLinear", codes, steps, zeros, axis=stored.order[0])
        return (
            value
            if stored is layout
            else in_order_of(write, write.op("Reshape", value, layout.arranged), layout)
        )

    def _surround(
        self,
        node: ir.Node,
        operands: Sequence[int],
        builder: Builder,
        rounded: dict[ir.Value, ir.Value],
        steps: dict[ir.Value | None, Any],
    ) -> None:
        """Make a node read and give rounded values. `steps` has the scale of each value that is rounded already."""
        write = builder.before(node)
        for index in operands:
            value = node.inputs[index]
            if value is None or value in steps:
                continue
            if (tensor := graphs.constant(value)) is not None:
                new = self._constant(node, index, tensor.numpy(), write, steps)
            elif value not in rounded and name_of(value) in self._scales:
                new = rounded[value] = _round_trip(
                    builder.after(value), value, self._scales[name_of(value)], steps
                )
            else:
                new = rounded.get(value)
            if new is not None:
                node.replace_input_with(index, new)
                remove_unused([value])
        for value in node.outputs:
            if scale := self._scales.get(name := name_of(value)):
                after = builder.after(value)
                graphs.replace_value(value, _round_trip(after, value, scale, steps))
                value.name = builder.names.fresh(f"{name}_exact")
                next(each for each in after.written if op(each) == "QuantizeLinear").replace_input_with(
                    0, value
                )

    def _constant(
        self, node: ir.Node, index: int, array: Any, write: Builder, steps: dict[ir.Value | None, Any]
    ) -> ir.Value | None:
        if op(node) not in _WITH_CONSTANT_DATA or not np.isfinite(array).all():
            return None
        if op(node) in _WITH_BIAS and index == 2:
            if self._is_symmetric or array.ndim != 1 or not all(operand(node, i) in steps for i in (0, 1)):
                return None
            step = np.asarray(steps[node.inputs[0]] * steps[node.inputs[1]], np.float32)
            if step.size not in (1, array.size) or not (np.abs(array) < LARGEST_BIAS * step).all():
                return None
            codes, zeros = np.rint(array / step).astype(np.int32), np.zeros(step.shape, np.int32)
            return write.op("DequantizeLinear", codes, step, zeros, axis=0)
        if op(node) in ("Conv", "MatMul", "Gemm", "ConvTranspose") or self._is_symmetric:
            return None  # a weight that was declined, such as a Fourier basis, stays exact
        scale, limits = self._scale(Range.of(array, None)), np.iinfo(self._dtype)
        codes = np.clip(np.rint(array / scale.step) + scale.zero, limits.min, limits.max)
        value = write.op("DequantizeLinear", np.asarray(codes, self._dtype), *scale)
        steps[value] = scale.step
        return value


def _codes(weight: Weight, layout: Layout) -> ir.TensorProtocol:
    return lazily(lambda: layout.to_weight(weight.quantized.signed_codes()), ir.DataType.INT8, *layout.shape)


def _round_trip(write: Builder, value: ir.Value, scale: Scale, steps: dict[ir.Value | None, Any]) -> ir.Value:
    result = write.op("DequantizeLinear", write.op("QuantizeLinear", value, *scale), *scale)
    steps[result] = scale.step
    return result


def _range_source(value: Value, ops: Collection[Op]) -> Value:
    """Find the value whose range serves: moving elements must not round them again, and a Relu needs no negatives."""
    while (maker := value.producer) in ops and maker and maker.kind in MOVERS and len(maker.inputs) == 1:
        if maker.inputs[0].is_static:
            break
        value = maker.inputs[0]
    is_rectified = len(value.readers) == 1 and value.readers[0].kind == "Relu" and value.readers[0] in ops
    return value.readers[0].outputs[0] if is_rectified and not value.is_output else value
