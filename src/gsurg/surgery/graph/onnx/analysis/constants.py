"""Evaluates nodes whose inputs are all constant. A large result is a lazy tensor, computed when it is read."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import kernels
from gsurg.surgery.graph.onnx.analysis.facts import SMALL_ELEMENTS, Array, Facts, Knowledge, static
from gsurg.surgery.graph.onnx.evaluate import EvaluationError, evaluate_in_onnxruntime, evaluate_in_reference
from gsurg.surgery.graph.onnx.graphs import RANDOM_OPS, attribute, operand, subgraphs
from gsurg.surgery.graph.onnx.tensors import TransposedTensor

MOST_ELEMENTS = 1 << 26
"""No result is computed that has more elements than both this (256 MB of float32) and its inputs."""
_REFERENCE_ELEMENTS = 1 << 22  # onnx.reference runs some operators in plain Python
_MOST_LAZY_STEPS = 32
"""Each read of a lazy tensor repeats all the steps behind it, so past this many it is computed at once."""
_UNROUNDED = "unrounded"
_QUANTIZED = frozenset(ir.DataType[name] for name in ("INT8", "UINT8", "INT4", "UINT4"))
_MAY_REFUSE = frozenset({"Cast", "Div", "Gather", "Mod", "Pow"})
_HALF_TOLERANCE, _TOLERANCE = 4e-3, 1e-4
"""Four roundings of float16, and room in float32 for sums that are taken in another order."""


class NotEvaluated(Exception):
    """Says why a node with constant inputs stays."""


def is_repeatable(node: ir.Node, known: Knowledge) -> bool:
    """Tell whether equal inputs give equal outputs, which is unknown of custom operators and subgraphs."""
    if node.domain or node.op_type in RANDOM_OPS:
        return False
    if node.op_type == "Dropout" and (training := operand(node, 2)) is not None:
        mode = known.small(training)
        return mode is not None and not mode.any()
    return not (node.attributes and subgraphs(node))


def fold(node: ir.Node, known: Knowledge, outputs: Sequence[Facts]) -> list[ir.TensorProtocol | None]:
    """Compute a node's outputs, which must agree with the inferred `outputs`, or raise NotEvaluated."""
    inputs = [known[value] for value in node.inputs]
    if _is_dequantizing(node, inputs[0] if inputs else Facts()):
        raise NotEvaluated("it belongs to a quantized weight")
    reads = sum(facts.count or 0 for facts in inputs)
    writes = sum(facts.count or 0 for facts in outputs)
    if writes > max(reads, MOST_ELEMENTS):
        raise NotEvaluated("its result is too large to compute")

    if kernel := _kernel(node, known, inputs, outputs):
        return [_with_kernel(node, kernel, inputs, outputs[0])]
    if node.op_type == "Split" and all(facts.count is not None for facts in outputs):
        return _split(node, inputs[0], outputs)
    if max(reads, writes) > _REFERENCE_ELEMENTS:
        raise NotEvaluated("it is too large for onnx.reference")
    return _with_reference(node, known, outputs)


def _is_dequantizing(node: ir.Node, first: Facts) -> bool:
    if node.op_type == "Cast":
        is_matrix = len(first.shape or ()) >= 2 and first.dtype in _QUANTIZED
        return is_matrix and ir.DataType(attribute(node, "to")).is_floating_point()
    return node.op_type in ("QuantizeLinear", "DequantizeLinear")


def _kernel(
    node: ir.Node, known: Knowledge, inputs: Sequence[Facts], outputs: Sequence[Facts]
) -> kernels.Kernel | None:
    if len(outputs) != 1 or outputs[0].count is None or outputs[0].dtype is None or known.opset < 7:
        return None
    dtypes = {facts.dtype for facts in (*inputs, *outputs) if facts.dtype is not None}
    if node.op_type in kernels.MOVES:
        return None if ir.DataType.STRING in dtypes else kernels.MOVES[node.op_type]
    is_native = all(dtype.numpy().kind in "biuf" and dtype.numpy().isbuiltin == 1 for dtype in dtypes)
    return kernels.ARITHMETIC.get(node.op_type) if is_native else None


def _with_kernel(
    node: ir.Node, kernel: kernels.Kernel, inputs: Sequence[Facts], output: Facts
) -> ir.TensorProtocol:
    shape, dtype = static(output.shape), output.dtype
    assert dtype is not None

    def compute() -> ir.TensorProtocol:
        with np.errstate(all="ignore"):
            result = np.asarray(kernel(node, shape, *(facts.array for facts in inputs)))
            if result.shape != shape:
                raise ValueError(f"the shape is {result.shape}, not {shape}")
            return ir.Tensor(result.astype(dtype.numpy(), copy=False), dtype)

    cost = 1 + sum(facts.tensor.meta.get("cost", 0) for facts in inputs if facts.tensor is not None)
    can_fail = node.op_type in _MAY_REFUSE and (node.op_type == "Gather" or not dtype.is_floating_point())
    if math.prod(shape) > SMALL_ELEMENTS and cost <= _MOST_LAZY_STEPS and not can_fail:
        lazy = ir.LazyTensor(compute, dtype, ir.Shape(shape))
        if node.op_type == "Transpose" and len(shape) == 2 and list(attribute(node, "perm", [])) != [0, 1]:
            assert inputs[0].tensor is not None
            lazy = TransposedTensor(inputs[0].tensor)
        lazy.meta["cost"] = cost
        return lazy
    try:
        if dtype == ir.DataType.FLOAT16 and node.op_type != "Cast":
            return _in_half(node, kernel, inputs, shape)
        return _owned(compute().numpy(), dtype)
    except (ValueError, IndexError, TypeError) as error:
        raise NotEvaluated(f"its result is undefined: {error}") from error


def _in_half(
    node: ir.Node, kernel: kernels.Kernel, inputs: Sequence[Facts], shape: tuple[int, ...]
) -> ir.TensorProtocol:
    """Compute float16 arithmetic in float32, so that a chain of it is rounded only once, at its end."""
    arrays = [
        f.array if f.tensor is None or f.dtype != ir.DataType.FLOAT16 else unrounded(f.tensor) for f in inputs
    ]
    with np.errstate(all="ignore"):
        wide = np.asarray(kernel(node, shape, *arrays), np.float32).reshape(shape)
        tensor = _owned(wide, ir.DataType.FLOAT16)
    tensor.meta[_UNROUNDED] = np.where(np.isfinite(tensor.numpy()), wide, tensor.numpy())
    return tensor


def unrounded(tensor: ir.TensorProtocol) -> Array:
    """Return a float16 constant in float32, with any digits that `_in_half` has kept."""
    return np.asarray(tensor.meta[_UNROUNDED] if _UNROUNDED in tensor.meta else tensor.numpy(), np.float32)


def _split(node: ir.Node, whole: Facts, outputs: Sequence[Facts]) -> list[ir.TensorProtocol | None]:
    axis = attribute(node, "axis", 0)
    ends = np.cumsum([static(facts.shape)[axis] for facts in outputs])

    def part(index: int) -> kernels.Kernel:
        return lambda node, shape, x: np.split(x, ends, axis)[index]

    if ends[-1] != static(whole.shape)[axis] or whole.dtype == ir.DataType.STRING:
        raise NotEvaluated("it cannot be evaluated")
    return [_with_kernel(node, part(index), [whole], facts) for index, facts in enumerate(outputs)]


def _with_reference(
    node: ir.Node, known: Knowledge, outputs: Sequence[Facts]
) -> list[ir.TensorProtocol | None]:
    """Evaluate with onnx.reference. It has faults, so onnxruntime must agree if it can run the node."""
    feeds = {value: known[value].array for value in node.inputs if value is not None}
    try:
        results = evaluate_in_reference(node, feeds, known.opset)
    except EvaluationError as error:
        raise NotEvaluated("onnx.reference cannot evaluate it") from error
    checks = evaluate_in_onnxruntime(node, feeds, known.opset) or results

    tensors: list[ir.TensorProtocol | None] = []
    for value, facts, result, check in zip(node.outputs, outputs, results, checks, strict=True):
        if not value.name:
            tensors.append(None)
            continue
        if facts.dtype is None or not isinstance(result, np.ndarray | np.generic):
            raise NotEvaluated("its result is not a tensor")
        result = np.asarray(result)
        if not _agree(result, check) or (facts.count is not None and result.shape != facts.shape):
            raise NotEvaluated("onnx.reference and onnxruntime disagree on it")
        tensors.append(_owned(result, facts.dtype))
    return tensors


def _agree(result: Array, check: Any) -> bool:
    check = np.asarray(check)
    if result.shape != check.shape:
        return False
    if check.dtype.kind != "f":
        return result.tobytes() == check.tobytes() or bool(np.array_equal(result, check))
    tolerance = _HALF_TOLERANCE if check.itemsize == 2 else _TOLERANCE
    scale = float(np.abs(check[np.isfinite(check)]).max(initial=0))
    return bool(np.allclose(result.astype(np.float64), check, tolerance, tolerance * scale, equal_nan=True))


def _owned(array: Array, dtype: ir.DataType) -> ir.TensorProtocol:
    """Copy an array into a tensor, since a view would keep all of a large input in memory."""
    if dtype == ir.DataType.STRING:
        texts = [item if isinstance(item, bytes) else str(item).encode() for item in array.flat]
        return ir.StringTensor(texts, shape=ir.Shape(array.shape))
    return ir.Tensor(np.array(array, dtype.numpy(), order="C"), dtype)
