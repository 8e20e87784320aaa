"""Describes the weight that an ONNX node reads as a matrix, or says why it has none that can be quantized."""

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import is_float
from gsurg.passes._shared.quantization.layout import Layout, Window
from gsurg.passes._shared.quantization.matrix import CONSTANT_DEPTH, Matrix, Signal, Unquantizable, Use
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.dtypes import Types
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, op
from gsurg.surgery.graph.onnx.tensors import TransposedTensor, opened

_KERNEL_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


@dataclass(frozen=True)
class Stored:
    """A float constant, as a node reads it through any Transposes, Casts and Identities."""

    operand: ir.Value
    dtype: ir.DataType
    """The type in which the node reads it, after any Casts."""
    value: ir.Value
    tensor: ir.TensorProtocol
    flipped: bool
    """Whether an odd number of Transposes lies between it and its reader."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in which the node reads it, after any Transposes."""
        return tuple(self.tensor.shape.numpy()[:: -1 if self.flipped else 1])

    def matrix(self, node: ir.Node, layout: Layout, signal: Signal | None) -> tuple[ir.Value, Matrix]:
        """Return the stored value, and its matrix with this one use. Raises Unquantizable."""
        if self.dtype not in _KERNEL_TYPES:
            raise Unquantizable("it is neither float32 nor float16; fp32 widens bfloat16")
        use = Use(node, name_of(self.operand), self.dtype.numpy(), layout, signal)
        is_transposed = len(self.shape) == 2 and self.flipped != (layout.order == (1, 0))
        name, item_bytes = name_of(self.value), self.tensor.dtype.bitwidth // 8
        return self.value, Matrix.of(name, partial(opened, self.tensor), is_transposed, item_bytes, use)


def stored_behind(operand: ir.Value | None, types: Types) -> Stored | None:
    value, flipped, is_permuted = operand, False, False
    while operand is not None and value is not None and is_float(types.get(value)):
        if (tensor := graphs.constant(value)) is not None:
            while isinstance(tensor, TransposedTensor):  # folded by an earlier pass, and not yet written
                tensor, flipped = tensor.source, not flipped
            if is_permuted and len(tensor.shape) != 2:
                return None
            return Stored(operand, types[operand], value, tensor, flipped)
        node = value.producer()
        if node is None or op(node) not in ("Transpose", "Cast", "CastLike", "Identity"):
            break
        is_permuted |= op(node) == "Transpose"
        flipped ^= op(node) == "Transpose" and list(attribute(node, "perm", [1, 0])) == [1, 0]
        value = node.inputs[0]
    return None


def product_matrix(node: ir.Node, stored: Stored, graph: ir.Graph) -> tuple[ir.Value, Matrix]:
    """Describe the right operand of a MatMul or a Gemm. Only the values of the main `graph` can be recorded."""
    signal = Signal(name_of(node.inputs[0]), bool(attribute(node, "transA"))) if node.graph is graph else None
    return stored.matrix(node, Layout(stored.shape, (0, 1) if attribute(node, "transB") else (1, 0)), signal)


def kernel_matrix(node: ir.Node, stored: Stored, graph: ir.Graph) -> tuple[ir.Value, Matrix]:
    """Describe the weight of a Conv or a ConvTranspose. A signal is recorded where all rows multiply the same one."""
    taps, signal = stored.shape[2:], None
    if op(node) == "Conv" and attribute(node, "group", 1) == 1 and node.graph is graph:
        strides, dilations = (
            tuple(attribute(node, name) or [1] * len(taps)) for name in ("strides", "dilations")
        )
        pads = tuple(attribute(node, "pads") or [0] * len(taps))[: len(taps)]
        signal = Signal(name_of(node.inputs[0]), window=Window(taps, strides, dilations, pads))
    return stored.matrix(node, Layout.of_kernel(stored.shape, transposed=op(node) != "Conv"), signal)


def explain_unstored(weight: ir.Value | None) -> None:
    """Raise Unquantizable with the reason, if an operand that is not a stored constant is still a weight."""
    if weight is not None and weight.is_graph_input() and weight.is_initializer():
        raise Unquantizable("its weight is an input with a default, which a caller may replace")
    if weight is not None and _is_computed_from_constants(weight):
        sources = (graphs.constant(value) for each in graphs.ancestors([weight]) for value in each.inputs)
        if any(each is not None and each.dtype.bitwidth <= 8 and len(each.shape) > 1 for each in sources):
            raise Unquantizable("its weight is quantized already")
        raise Unquantizable("its weight is computed from constants; run fold or optimize first")


def _is_computed_from_constants(value: ir.Value, depth: int = CONSTANT_DEPTH) -> bool:
    if graphs.constant(value) is not None:
        return True
    node = value.producer()
    if node is None or not depth or op(node) in graphs.RANDOM_OPS:
        return False
    return all(_is_computed_from_constants(each, depth - 1) for each in graphs.reads(node))
