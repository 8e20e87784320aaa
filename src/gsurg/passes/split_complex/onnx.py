"""`split-complex` on ONNX, which has no complex type: removes what the exporter left of one.

Exporters pack a complex tensor as a last axis of 2, which each operator slices apart and joins again, and
they give a real operand an imaginary part of zeros. A DFT needs its input packed, so that packing stays.
"""

from collections.abc import Hashable
from typing import Any

import onnx_ir as ir

from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import attribute, constant, name_of, op, operand
from gsurg.surgery.run.context import PassContext

_FIRST_OPSET = 13  # from here on, Squeeze and Unsqueeze take their axes as inputs
_UNIT_AXIS_DEPTH = 8  # bounds a search that branches at each operator; exporters need only a few steps
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Neg"})
_ELEMENTWISE = _ARITHMETIC | {"Abs", "Cast", "Clip", "Cos", "Exp", "Identity", "Max", "Sin", "Sqrt", "Tanh"}


def run(model: ir.Model, context: PassContext) -> None:
    if model.opset_imports.get("", 0) < _FIRST_OPSET:
        context.decline("the model", f"its opset is below {_FIRST_OPSET}; raise it with set-opset first")
        return
    graph = model.graph
    if not any(_packed_parts(node.outputs[0]) for node in graph):
        return
    before = len(graph)
    changed = _Unpacker(graph).rewrite()
    if (
        changed or len(graph) != before
    ):  # unpacking may write nodes for one operand, and then fail on the other
        prune(graph)
    if changed:
        context.changed("split-complex", changed)
        context.note(f"removed packing and products with zero: {before:,} nodes became {len(graph):,}")


class _Unpacker:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph, self._builder = graph, Builder(graph)
        self._parts: set[ir.Value] = set()
        """Real and imaginary parts that still have the packed axis, now of size 1."""
        self._shapes: dict[ir.Value, frozenset[Hashable]] = {}
        """For each value, tokens for the shapes that broadcast to its own."""
        self._zeros: set[ir.Value] = set()

    def rewrite(self) -> list[str]:
        changed = []
        for node in list(self._graph):
            self._record_facts(node)
            for index, old in enumerate(node.outputs):
                if not old.is_graph_output() and (new := self._simpler(node, index)) is not None:
                    changed.append(name_of(old))
                    old.replace_all_uses_with(new)
        return changed

    def _record_facts(self, node: ir.Node) -> None:
        """Record whether the node's result is all zeros or a part, and which shapes its own is the broadcast of."""
        inputs, result = [value for value in node.inputs if value is not None], node.outputs[0]
        like = _shape_source(node)
        if op(node) in _ELEMENTWISE:
            self._shapes[result] = frozenset().union(*map(self._shape, inputs))
        elif like is not None:
            self._shapes[result] = self._shape(like) | (self._shape(inputs[0]) if len(inputs) > 1 else set())
        elif _before_unsqueeze(result):
            self._shapes[result] = frozenset(("column", each) for each in self._shape(inputs[0]))
        elif parts := _packed_parts(result):  # Concat makes sure that both have one shape
            self._shapes |= dict.fromkeys(parts, self._shape(parts[0]) | self._shape(parts[1]))

        fill = attribute(node, "value") if op(node) == "ConstantOfShape" else None
        if op(node) == "ConstantOfShape" and (fill is None or not fill.numpy().any()):
            self._zeros.add(result)
        if op(node) in ("Cast", "CastLike", "Expand", "Neg", "Unsqueeze") and self._is_zero(inputs[0]):
            self._zeros.add(result)
        if op(node) == "Mul" and any(self._is_zero(value) and value in self._parts for value in inputs):
            self._zeros.add(result)
        if op(node) in _ARITHMETIC and self._parts.issuperset(inputs):
            self._parts.add(result)

    def _shape(self, value: ir.Value) -> frozenset[Hashable]:
        tensor = constant(value)
        is_scalar = tensor is not None and not len(tensor.shape)
        return self._shapes.get(value, frozenset([] if is_scalar else [value]))

    def _is_zero(self, value: ir.Value) -> bool:
        return value in self._zeros or _number(value) == 0

    def _simpler(self, node: ir.Node, index: int) -> ir.Value | None:
        first, second = operand(node, 0), operand(node, 1)
        if first is None:
            return None
        if (which := _part_taken(node, index)) is not None and (parts := self._unpacked(first, node)):
            self._parts.add(part := parts[which])
            if op(node) != "Gather":
                return part
            return _before_unsqueeze(part) or self._add("Squeeze", [part, self._last_axis(node)], node)
        if op(node) == "Squeeze" and first in self._parts and _is_last(_number(second), first):
            return _before_unsqueeze(first)
        keeps_shape = self._shape(node.outputs[0]) == self._shape(first)
        if op(node) == "Expand" and keeps_shape and _is_packed_next(node):
            return first
        if node.outputs[0] in self._parts and node.outputs[0] not in self._zeros:
            return self._on_parts(node)
        return None

    def _on_parts(self, node: ir.Node) -> ir.Value | None:
        inputs = [value for value in node.inputs if value is not None]
        kind = op(node)
        for zero, other in (inputs, inputs[::-1]) if kind in ("Add", "Sub") else ():
            if self._is_zero(zero) and self._shape(zero) <= self._shape(other):
                if kind == "Add" or zero is inputs[1]:
                    return other
                kind, inputs = "Neg", [other]
                break
        # The packed axis is put back only after the arithmetic, where it may cancel or not be needed.
        plain = [_before_unsqueeze(value) for value in inputs]
        if not all(plain):
            return self._add(kind, list(inputs), node, like=node.outputs[0]) if kind != op(node) else None
        result = self._add(kind, plain, node)
        return self._add("Unsqueeze", [result, self._last_axis(node)], node, like=node.outputs[0])

    def _unpacked(self, value: ir.Value, reader: ir.Node) -> list[ir.Value] | None:
        """Return the two parts of a packed value. Sums and transposes of packed values are redone on the parts."""
        node = value.producer()
        if (parts := _packed_parts(value)) or node is None:
            return parts
        order = attribute(node, "perm") if op(node) == "Transpose" else None
        if op(node) not in ("Add", "Sub", "Neg", "Identity") and not (order and order[-1] == len(order) - 1):
            return None
        operands = [self._unpacked(each, reader) for each in node.inputs if each is not None]
        if not all(operands):
            return None
        if op(node) == "Identity":
            return operands[0]
        results = []
        for inputs in zip(*filter(None, operands), strict=True):
            self._parts.update(inputs)
            result = self._add(op(node), list(inputs), reader, **({"perm": order} if order else {}))
            self._parts.add(result)
            producer = result.producer()
            results.append((op(producer) in _ARITHMETIC and producer and self._on_parts(producer)) or result)
        return results

    def _last_axis(self, before: ir.Node) -> ir.Value:
        return self._add("Constant", [], before, value=ir.tensor([-1], ir.DataType.INT64))

    def _add(
        self, kind: str, inputs: list[Any], before: ir.Node, like: ir.Value | None = None, **attributes: Any
    ) -> ir.Value:
        write = self._builder.before(before)
        result = write.op(kind, *inputs, **attributes)
        self._record_facts(write.written[-1])
        if like is not None:
            self._parts.add(result)
            self._shapes[result] = self._shape(like)
        return result


def _number(value: ir.Value | None) -> Any:
    """Read a constant of one element, looking past the casts and reshapes that raw exports put on it."""
    while value is not None and (node := value.producer()) and op(node) in ("Cast", "CastLike", "Reshape"):
        value = node.inputs[0]
    tensor = constant(value)
    return tensor.numpy().item() if tensor is not None and tensor.size == 1 else None


def _is_last(axis: int | None, value: ir.Value) -> bool:
    return axis == -1 or (value.shape is not None and axis == len(value.shape) - 1)


def _before_unsqueeze(value: ir.Value) -> ir.Value | None:
    """Return the value to which an Unsqueeze added a last axis of 1, to give this one."""
    node = value.producer()
    is_column = node is not None and op(node) == "Unsqueeze" and _is_last(_number(operand(node, 1)), value)
    return node.inputs[0] if node is not None and is_column else None


def _shape_source(node: ir.Node) -> ir.Value | None:
    """Return the value whose whole shape an Expand or a ConstantOfShape takes."""
    sizes = node.inputs[-1] if op(node) in ("Expand", "ConstantOfShape") else None
    shape = None if sizes is None else sizes.producer()
    is_whole = shape is not None and op(shape) == "Shape" and not attribute(shape, "start")
    return shape.inputs[0] if shape is not None and is_whole and "end" not in shape.attributes else None


def _ends_in_unit_axis(value: ir.Value | None, depth: int = _UNIT_AXIS_DEPTH) -> bool:
    if value is None:
        return False
    if _before_unsqueeze(value) or list(value.shape or ())[-1:] == [1]:
        return True
    if (tensor := constant(value)) is not None or (node := value.producer()) is None or not depth:
        return tensor is not None and tensor.size == 1
    if op(node) == "Slice":
        return _part_taken(node, 0) is not None
    like = _shape_source(node)
    inputs = [like, *node.inputs[:-1]] if like else node.inputs if op(node) in _ELEMENTWISE else []
    return bool(inputs) and all(_ends_in_unit_axis(each, depth - 1) for each in inputs)


def _packed_parts(value: ir.Value) -> list[ir.Value] | None:
    node = value.producer()
    if node is None or op(node) != "Concat" or len(node.inputs) != 2:
        return None
    parts = [each for each in node.inputs if each is not None]
    return parts if _is_last(attribute(node, "axis"), value) and all(map(_ends_in_unit_axis, parts)) else None


def _part_taken(node: ir.Node, index: int) -> int | None:
    """Return which element of its input's last axis the node takes, if that axis has two."""
    source = operand(node, 0)
    if source is None:
        return None
    if op(node) == "Slice" and _is_last(_number(operand(node, 3)), source):
        start, end, step = (_number(operand(node, place)) for place in (1, 2, 4))
        is_plain = step == 1 or operand(node, 4) is None
        return int(start) if is_plain and start in (0, 1) and end == start + 1 else None
    if op(node) == "Gather" and _is_last(attribute(node, "axis", 0), source):
        which = constant(operand(node, 1))
        return int(which.numpy()) % 2 if which is not None and not len(which.shape) else None
    if op(node) == "Split" and len(node.outputs) == 2 and _is_last(attribute(node, "axis", 0), source):
        sizes = constant(operand(node, 1))
        is_even = operand(node, 1) is None or (sizes is not None and (sizes.numpy() == 1).all())
        return index if is_even else None
    return None


def _is_packed_next(node: ir.Node) -> bool:
    columns = (user.outputs[0] for user in node.outputs[0].consumers() if _before_unsqueeze(user.outputs[0]))
    return any(_packed_parts(user.outputs[0]) for column in columns for user in column.consumers())
