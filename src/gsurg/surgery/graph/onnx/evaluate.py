"""Computes a single node from arrays, in onnxruntime or in onnx.reference."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from gsurg.surgery.errors import brief
from gsurg.surgery.graph.onnx.graphs import name_of


class EvaluationError(Exception):
    """Says why a node cannot be computed."""


def evaluate(node: ir.Node, feeds: Mapping[ir.Value, Any], opset: int) -> list[Any]:
    """Compute a node's outputs from `feeds`, which holds all that it reads. An unnamed output gives None.

    onnxruntime goes first, since importing onnx.reference is a noticeable part of a short run.
    """
    return evaluate_in_onnxruntime(node, feeds, opset) or evaluate_in_reference(node, feeds, opset)


def evaluate_in_reference(node: ir.Node, feeds: Mapping[ir.Value, Any], opset: int) -> list[Any]:
    """Compute a node's outputs with onnx.reference, or raise EvaluationError."""
    from onnx.reference import ReferenceEvaluator

    try:
        model, named = _prepared(node, feeds, opset)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return _by_output(node, ReferenceEvaluator(model).run(None, named))
    except Exception as error:
        raise EvaluationError(brief(error)) from error


def evaluate_in_onnxruntime(node: ir.Node, feeds: Mapping[ir.Value, Any], opset: int) -> list[Any] | None:
    """Compute a node's outputs with onnxruntime, or return None if it cannot."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        model, named = _prepared(node, feeds, opset)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return _by_output(node, session.run(None, named))
    except Exception:
        return None


def model_of(node: ir.Node, types: Mapping[ir.Value, onnx.TypeProto], opset: int) -> onnx.ModelProto:
    """Return a model of this node alone, given the types of the values that it reads."""
    inputs = [helper.make_value_info(name_of(value), kind) for value, kind in types.items()]
    outputs = [onnx.ValueInfoProto(name=value.name) for value in node.outputs if value.name]
    graph = helper.make_graph([ir.serde.serialize_node(node)], "node", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def _prepared(
    node: ir.Node, feeds: Mapping[ir.Value, Any], opset: int
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    arrays = {value: _with_text(array) for value, array in feeds.items()}
    model = model_of(node, {value: _type_of(array) for value, array in arrays.items()}, opset)
    return model, {name_of(value): array for value, array in arrays.items()}


def _type_of(array: Any) -> onnx.TypeProto:
    if isinstance(array, list):
        if not array:
            return onnx.TypeProto()
        element = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array[0].dtype), None)
        return helper.make_sequence_type_proto(element)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _with_text(array: Any) -> Any:
    """Decode a string tensor, which onnx-ir holds as bytes and runtimes take as text."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "OS":
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
        return np.array(texts, object).reshape(array.shape)
    return array


def _by_output(node: ir.Node, results: Any) -> list[Any]:
    remaining = iter(results)
    return [next(remaining) if value.name else None for value in node.outputs]
