"""Finds out from data flow what values an input may hold."""

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.relations import needed_shapes
from gsurg.surgery.graph.onnx.graphs import attribute, constant, name_of, op
from gsurg.surgery.graph.onnx.tensors import is_weight
from gsurg.surgery.graph.ports import InputUse

_CARRIERS = frozenset(
    {"Cast", "CastLike", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
    | {"Tile", "Transpose", "Unsqueeze"}
)
_COMPARISONS = frozenset({"Less", "LessOrEqual", "Greater", "GreaterOrEqual"})


def input_uses(model: ir.Model) -> dict[str, InputUse]:
    shapes = needed_shapes(model)
    return {name_of(v): replace(_input_use(v), needed_shape=shapes.get(v)) for v in model.graph.inputs}


def _input_use(value: ir.Value) -> InputUse:
    use = InputUse()
    if value.const_value is not None and not is_weight(value.const_value):
        use.default = value.const_value.numpy()
    is_float = value.dtype is not None and value.dtype.is_floating_point()
    for node, index in _real_uses(value):
        if op(node) in ("Gather", "GatherElements") and index == 1:
            if limit := _axis_size(node):
                use.index_limit = min(limit, use.index_limit or limit)
        elif op(node) in _COMPARISONS:
            use.is_length |= op(_origin(node.inputs[1 - index]).producer()) == "Range"
        elif op(node) in ("LSTM", "GRU", "RNN"):
            use.is_length |= index == 4
        elif op(node) == "Add" and is_float and "mask" in name_of(value).lower():
            use.is_additive_mask = True
    return use


def _real_uses(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Yield each node and input position that computes with this value, skipping nodes that only move it."""
    pending, seen = [value], {value}
    while pending:
        for node, index in pending.pop().uses():
            if (op(node) in _CARRIERS and index == 0) or op(node) == "Concat":
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
            else:
                yield node, index


def _origin(value: ir.Value | None) -> ir.Value:
    while value is not None and (node := value.producer()) is not None and op(node) in _CARRIERS:
        value = node.inputs[0]
    return value or ir.Value()


def _axis_size(gather: ir.Node) -> int | None:
    table = gather.inputs[0]
    while table is not None and op(node := table.producer()) in ("Cast", "Identity", "DequantizeLinear"):
        assert node is not None
        table = node.inputs[0]
    tensor = constant(table)
    shape = tensor.shape if tensor is not None else table.shape if table is not None else None
    axis = attribute(gather, "axis", 0)
    size = shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None
