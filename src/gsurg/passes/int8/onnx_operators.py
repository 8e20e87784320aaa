"""The form for onnxruntime on a CPU: integer kernels for the layers where time goes, and float around them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.convolutions import winograd
from gsurg.passes._shared.floats import structure
from gsurg.passes._shared.floats.onnx_flow import OnnxFlow
from gsurg.passes._shared.lossy.onnx import label, nodes_of
from gsurg.passes._shared.quantization.matrix import Matrix, Use
from gsurg.passes._shared.quantization.onnx_unpack import StoredWeight, Unpacker, in_order_of, replace_operand
from gsurg.passes.int8 import layers
from gsurg.passes.int8.form import FEEDS_AMPLIFIER, Calibration, Part, Progress, Weight
from gsurg.passes.int8.layers import Layer
from gsurg.passes.int8.onnx_kernels import IntegerWeight, KernelWriter, feeding_convolution
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, op, operand
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import Context


class OperatorForm:
    has_other_widths = stores_spared = True

    def __init__(self, program: Program, matrices: Sequence[Matrix], context: Context, name: str) -> None:
        """Under the name `weights`, nothing computes in integers."""
        self.program, self.matrices, self._context, self.name = program, matrices, context, name
        self._layers: dict[Matrix, Layer] = {}
        # All versions share each tensor, so that it is written to disk once for all their runs.
        self._stored, self._integer, self._half = cache(_stored), cache(IntegerWeight), cache(_half)

    def calibrate(self, samples: Sequence[Arrays], progress: Progress) -> Calibration:
        if self.name == "weights":
            return Calibration()
        flow = OnnxFlow(self.program.model)
        delicate = {
            flow.nodes[each] for each in structure.feeding_durations_or_phases(list(flow.nodes), self.program)
        }
        found = []
        for matrix in filter(layers.may_be_faster, self.matrices):
            if not all(map(_has_integer_kernel, matrix.uses)):
                continue
            if delicate.isdisjoint(use.node for use in matrix.uses):
                found.append(matrix)
            else:
                self._context.decline(label(matrix.uses[0].node).name, FEEDS_AMPLIFIER)
        nodes = {use.node for matrix in found for use in matrix.uses if len(matrix.uses) == 1}
        work = layers.calibrate(
            self.program, [_layer(each, nodes) for each in found], samples, progress, only_large=True
        )
        self._layers = {layer.matrix: layer for layer in work}
        return Calibration(dict(work.items()), {layer.matrix: layer.input.steps for layer in work})

    def version(self, weights: Mapping[Matrix, Weight], integer: Collection[Part]) -> Program:
        copy = self.program.copy_model()
        twins = dict(zip(nodes_of(self.program.model.graph), nodes_of(copy.graph), strict=True))
        unpacker = Unpacker(copy)
        kernels: dict[ir.Node, tuple[Layer, IntegerWeight]] = {}
        for matrix in self.matrices:
            layer = self._layers.get(matrix)
            for use in (replace(use, node=twins[use.node]) for use in matrix.uses):
                if matrix not in weights:
                    self._halve(unpacker, matrix, use)
                elif layer is not None and layer in integer:
                    kernels[use.node] = (
                        layer,
                        self._integer(self._stored(matrix, weights[matrix]), layer, use.layout),
                    )
                else:
                    replace_operand(use, unpacker.restored(use, self._stored(matrix, weights[matrix])))
        KernelWriter(unpacker, kernels).write_all(copy.graph)
        winograd.redo(copy.graph, unpacker.builder)
        return self.program.succeeded_by(copy)

    def name_of(self, part: Part) -> str:
        assert isinstance(part, Layer)
        return label(part.matrix.uses[0].node).name

    def _halve(self, unpacker: Unpacker, matrix: Matrix, use: Use) -> None:
        if matrix.item_bytes > 2 and (tensor := self._half(matrix, use.layout.arranged)) is not None:
            write, stored = unpacker.before(use.node), unpacker.store(tensor, f"{matrix.name}_half")
            widened = write.op("Cast", stored, to=int(ir.DataType.from_numpy(use.dtype)))
            replace_operand(use, in_order_of(write, widened, use.layout))


def _stored(matrix: Matrix, weight: Weight) -> StoredWeight:
    return StoredWeight(matrix.name, weight.quantized, weight.factors)


def _half(matrix: Matrix, shape: tuple[int, ...]) -> ir.TensorProtocol | None:
    weights = matrix.load()
    fits = np.abs(weights).max() <= np.finfo(np.float16).max
    return ir.Tensor(weights.astype(np.float16).reshape(shape)) if fits else None


def _has_integer_kernel(use: Use) -> bool:
    node = use.node
    if use.signal is None or use.dtype != np.float32 or use.signal.transposed:
        return False
    if op(node) == "Conv":
        is_explicit = attribute(node, "auto_pad", "NOTSET") in ("NOTSET", "VALID")
        return is_explicit and (operand(node, 2) is None or graphs.constant(operand(node, 2)) is not None)
    return op(node) in ("MatMul", "Gemm")


def _layer(matrix: Matrix, candidates: Collection[ir.Node]) -> Layer:
    nodes = [use.node for use in matrix.uses]
    inputs = tuple(name_of(node.inputs[0]) for node in nodes)
    if op(nodes[0]) != "Conv":
        return Layer(matrix, inputs, (), -1)
    feeder, activation = feeding_convolution(nodes[0])
    if feeder in candidates and nodes[0] in candidates and op(activation) == "LeakyRelu":
        # The feeder will write these very codes, so they must cover what the activation has yet to shrink.
        inputs = (name_of(feeder.outputs[0]),)
    return Layer(matrix, inputs, tuple(name_of(node.outputs[0]) for node in nodes), 1)
