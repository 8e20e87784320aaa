"""Computes one node from arrays, with onnx's reference implementation."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from gsurg.surgery.errors import brief
from gsurg.surgery.formats.onnx.graphs import name_of


class EvaluationError(Exception):
    pass


def evaluate(node: ir.Node, feeds: Mapping[ir.Value, Any], opset: int) -> list[Any]:
    """`feeds` holds all that the node reads. An output that the node leaves unnamed gives None."""
    from onnx.reference import ReferenceEvaluator

    named = {name_of(value): array for value, array in feeds.items()}
    outputs = [name_of(value) for value in node.outputs if value.name]
    try:
        graph = onnx.helper.make_graph(
            [ir.serde.serialize_node(node)],
            "node",
            [onnx.ValueInfoProto(name=name) for name in named],
            [onnx.ValueInfoProto(name=name) for name in outputs],
        )
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            results = dict(
                zip(outputs, ReferenceEvaluator(graph, opsets={"": opset}).run(None, named), strict=True)
            )
    except Exception as error:
        raise EvaluationError(brief(error)) from error
    return [results.get(name_of(value)) for value in node.outputs]
