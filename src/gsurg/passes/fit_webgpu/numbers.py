"""Rules for overflow, and for float64, which one of the entry points lacks."""

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx import graphs, tensors
from gsurg.surgery.graph.onnx.graphs import attribute, operand
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()
_DOUBLE, _FLOAT = ir.DataType.DOUBLE, ir.DataType.FLOAT


@RULES.at("ReduceLogSumExp")
def shifted_log_sum(node: ir.Node, g: Editor) -> Replacement:
    """Subtract the largest element before the exponential, so that it cannot overflow."""
    x, axes = node.inputs[0], attribute(node, "axes") or operand(node, 1)
    if axes is None and attribute(node, "noop_with_empty_axes"):
        return x
    dtype, keeps = (g.dtype(x) or ir.DataType.FLOAT).numpy(), attribute(node, "keepdims", 1)
    # The peak must be finite, or a row of minus infinity would give NaN.
    peak = g.op(
        "Clip", g.op("ReduceMax", x, axes=axes), np.array(np.finfo(dtype).min), np.array(np.finfo(dtype).max)
    )
    result = g.op("Add", g.op("Log", g.op("ReduceSum", g.op("Exp", g.op("Sub", x, peak)), axes=axes)), peak)
    return result if keeps else g.op("Squeeze", result, axes=axes)


def drop_float64(model: ir.Model) -> None:
    """Compute in float32 what was float64, unless an input or an output has that type."""
    graph = model.graph
    if any(value.dtype == _DOUBLE for value in (*graph.inputs, *graph.outputs)):
        return
    for tensor, replace in tensors.slots(model):
        if tensor.dtype == _DOUBLE:
            replace(tensors.ConvertedTensor(tensor, _FLOAT))
    for node in graph.all_nodes():
        for name in ("to", "dtype", "output_datatype"):
            if attribute(node, name) == _DOUBLE:
                node.attributes[name] = ir.AttrInt64(name, int(_FLOAT))
    for value in (value for each in graphs.nested_graphs(graph) for value in graphs.values_of(each)):
        if value.dtype == _DOUBLE:
            value.dtype = _FLOAT
