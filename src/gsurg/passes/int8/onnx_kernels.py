"""Replaces a Conv by QLinearConv, and a MatMul or Gemm by MatMulInteger.

The kernels see a scale of 1 on both sides. Each channel's real step is in the QuantizeLinear before and the
DequantizeLinear after, and in the weights.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.quantization.grid import Scheme, inverse, plain_grid
from gsurg.passes._shared.quantization.layout import Layout
from gsurg.passes._shared.quantization.onnx_unpack import FLOAT, StoredWeight, Unpacker, in_order_of, lazily
from gsurg.passes.int8.activations import MIDDLE, Codes, kernel_scales
from gsurg.passes.int8.layers import Layer
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import remove_unused
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand

_ONE = np.array(1, np.float32)


class IntegerWeight:
    """A layer's weight as its kernel reads it. One that is stored in 4 bits becomes 8 when the model loads."""

    def __init__(self, stored: StoredWeight, layer: Layer, layout: Layout) -> None:
        self._stored, self.layout, quantized = stored, layout, stored.quantized
        self._codes = self._factors = None
        if quantized.scheme.for_integers:
            self.scales = quantized.scales()[:, 0]
            self._codes = lazily(
                lambda: layout.to_weight(quantized.signed_codes()), ir.DataType.INT8, *layout.shape
            )
        else:
            assert stored.factors is not None
            self._factors = layer.input.steps / stored.factors
            scaled = quantized.restore().reshape(layout.arranged) * self._factors
            grid = plain_grid(scaled.reshape(quantized.shape), Scheme(8, for_integers=True))
            self.scales = grid.scales[:, 0]

    def write(self, unpacker: Unpacker, write: Builder) -> ir.Value:
        if self._codes is not None:
            return unpacker.store(self._codes, self._stored.name)
        value = write.op("Mul", unpacker.arranged(write, self._stored, self.layout), self._factors)
        value = write.op("Mul", value, inverse(self.scales).reshape(-1, *[1] * (len(self.layout.shape) - 1)))
        codes = write.op("Cast", write.op("Round", value), to=int(ir.DataType.INT8))
        return in_order_of(write, codes, self.layout)


def feeding_convolution(node: ir.Node) -> tuple[Any, ir.Node | None]:
    """Return the Conv whose output this node alone reads, if there is one, and any activation between the two."""
    activation, maker = None, _private_producer(node.inputs[0])
    is_leaky = maker is not None and op(maker) == "LeakyRelu" and 0 <= attribute(maker, "alpha", 0.01) <= 1
    if maker is not None and (is_leaky or op(maker) == "Relu"):
        activation, maker = maker, _private_producer(maker.inputs[0])
    return (maker, activation) if op(maker) == "Conv" else (None, None)


def _private_producer(value: ir.Value | None) -> ir.Node | None:
    return None if value is None or value.is_graph_output() or len(value.uses()) > 1 else value.producer()


class KernelWriter:
    def __init__(self, unpacker: Unpacker, kernels: Mapping[ir.Node, tuple[Layer, IntegerWeight]]) -> None:
        self._unpacker, self._kernels = unpacker, kernels
        self._quantized: dict[tuple[ir.Value | None, Codes], ir.Value] = {}
        self._results: dict[ir.Node, ir.Value] = {}
        self._feeders: dict[ir.Node, tuple[ir.Node, ir.Node | None]] = {}
        """The convolutions that take another's codes as they are, so that both stay in one type and layout."""
        for node, (layer, _) in kernels.items():
            feeder, activation = feeding_convolution(node) if op(node) == "Conv" else (None, None)
            if (
                feeder is not None
                and feeder in kernels
                and len(layer.inputs) == len(kernels[feeder][0].inputs) == 1
            ):
                self._feeders[node] = feeder, activation
        self._handed_on = {feeder: kernels[node][0].input for node, (feeder, _) in self._feeders.items()}

    def write_all(self, graph: ir.Graph) -> None:
        replaced = []
        for node in [node for node in graph if node in self._kernels]:
            write = self._unpacker.before(node)
            result = self._convolution(node, write) if op(node) == "Conv" else self._product(node, write)
            graphs.replace_value(node.outputs[0], result)
            replaced.append(node.outputs[0])
        remove_unused(replaced)

    def _convolution(self, node: ir.Node, write: Builder) -> ir.Value:
        layer, weight = self._kernels[node]
        before, after = layer.input, self._handed_on.get(node, layer.output)
        # The kernel has one zero for its output. The bias moves each channel to its own.
        centre = after.zeros if node in self._handed_on else np.uint8(MIDDLE)
        bias = graphs.constant(operand(node, 2))
        offsets = (after.zeros.astype(np.float64) - centre) * after.steps + (
            0 if bias is None else bias.numpy()
        )
        scales = kernel_scales(weight.scales, offsets, after.steps)
        self._results[node] = write.op(
            "QLinearConv",
            self._input(node, write),
            _ONE,
            np.array(before.zeros),
            weight.write(self._unpacker, write),
            (scales / after.steps).astype(np.float32),
            np.array(0, np.int8),
            _ONE,
            np.array(centre),
            np.rint(offsets / scales).astype(np.int32),
            **node.attributes,
        )
        return _by_channel(write, "DequantizeLinear", self._results[node], after, len(weight.layout.shape))

    def _input(self, node: ir.Node, write: Builder) -> ir.Value:
        x, (layer, weight) = node.inputs[0], self._kernels[node]
        codes = layer.input
        if node in self._feeders:
            feeder, activation = self._feeders[node]
            if activation is None or (op(activation) == "Relu" and codes.zeros == 0):
                return self._results[feeder]
            # A positive factor passes through the activation, so it can work on the codes themselves.
            real = write.op("DequantizeLinear", self._results[feeder], _ONE, np.array(codes.zeros))
            return write.op("QuantizeLinear", write.copy(activation, real), _ONE, np.array(codes.zeros))
        if (x, codes) not in self._quantized:
            if op(node) == "Conv":
                found = _by_channel(write, "QuantizeLinear", x, codes, len(weight.layout.shape))
            else:
                scaled = write.op("Mul", x, inverse(codes.steps))
                found = write.op("QuantizeLinear", scaled, _ONE, np.array(codes.zeros))
            self._quantized[x, codes] = found
        return self._quantized[x, codes]

    def _product(self, node: ir.Node, write: Builder) -> ir.Value:
        layer, weight = self._kernels[node]
        codes = weight.write(self._unpacker, write)
        if attribute(node, "transB"):
            codes = write.op("Transpose", codes, perm=[1, 0])
        sums = write.op("MatMulInteger", self._input(node, write), codes, np.array(layer.input.zeros))
        scales = weight.scales * np.float32(attribute(node, "alpha", 1.0))
        result = write.op("Mul", write.op("Cast", sums, to=int(FLOAT)), scales)
        bias, beta = operand(node, 2), attribute(node, "beta", 1.0)
        if bias is None or not beta:
            return result
        return write.op(
            "Add", result, bias if beta == 1 else write.op("Mul", bias, np.array(beta, np.float32))
        )


def _by_channel(write: Builder, operator: str, x: ir.Value | None, codes: Codes, rank: int) -> ir.Value:
    """Write a QuantizeLinear or a DequantizeLinear with a scale for each channel, between two Reshapes.

    Those copy nothing, and keep onnxruntime's optimizer away. It would move the channels to the last axis, where
    these operators are 5 to 80 times slower, or fuse them with a LeakyRelu into a kernel that fails on such scales.
    """
    zeros = np.full(codes.steps.shape, codes.zeros, np.uint8)
    result = write.op(operator, write.op("Reshape", x, [0] * rank + [1]), codes.steps, zeros, axis=1)
    return write.op("Reshape", result, [0] * rank)
