"""Computes one node from arrays."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from gsurg.surgery.errors import brief
from gsurg.surgery.graph.onnx.graphs import name_of


class EvaluationError(Exception):
    pass


def evaluate(node: ir.Node, feeds: Mapping[ir.Value, Any], opset: int) -> list[Any]:
    """Compute a node's outputs from `feeds`, which holds all that it reads. An unnamed output gives None.

    onnxruntime goes first, since importing onnx.reference is a noticeable part of a short run.
    """
    return evaluate_in_onnxruntime(node, feeds, opset) or evaluate_in_reference(node, feeds, opset)


def evaluate_in_reference(node: ir.Node, feeds: Mapping[ir.Value, Any], opset: int) -> list[Any]:
    """Compute a node's outputs with onnx.reference, or raise EvaluationError."""
    from onnx.reference import ReferenceEvaluator

    try:
        model, named = _alone(node, feeds, opset)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return _by_output(node, ReferenceEvaluator(model).run(None, named))
    except Exception as error:
        raise EvaluationError(brief(error)) from error


def evaluate_in_onnxruntime(node: ir.Node, feeds: Mapping[ir.Value, Any], opset: int) -> list[Any] | None:
    """None if onnxruntime cannot."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        model, named = _alone(node, feeds, opset)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return _by_output(node, session.run(None, named))
    except Exception:
        return None


def _alone(
    node: ir.Node, feeds: Mapping[ir.Value, Any], opset: int
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    named = {name_of(value): _with_text(array) for value, array in feeds.items()}
    inputs = [
        onnx.ValueInfoProto(name=name)
        if isinstance(array, list)
        else onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in named.items()
    ]
    outputs = [onnx.ValueInfoProto(name=value.name) for value in node.outputs if value.name]
    graph = onnx.helper.make_graph([ir.serde.serialize_node(node)], "node", inputs, outputs)
    return onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10
    ), named


def _with_text(array: Any) -> Any:
    """onnx-ir holds strings as bytes; runtimes take them as text."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "OS":
        return np.array(
            [item.decode() if isinstance(item, bytes) else item for item in array.flat], object
        ).reshape(array.shape)
    return array


def _by_output(node: ir.Node, results: Any) -> list[Any]:
    remaining = iter(results)
    return [next(remaining) if value.name else None for value in node.outputs]
