"""Nodes without a time axis: arithmetic on sizes, and whatever holds for the whole clip."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes.stream.length import Intractable, Length, Size, apply
from gsurg.passes.stream.values import Blocked, Dim, Edge
from gsurg.passes.stream.walk import Walk
from gsurg.passes.stream.writer import Writer
from gsurg.surgery.graph.onnx.analysis import kernels
from gsurg.surgery.graph.onnx.graphs import RANDOM_OPS, attribute, op, reads

_OPAQUE = object()
"""An element that depends on the clip's length by no formula that is followed here, such as batch times length."""
_MOST_ELEMENTS = 64
"""A tensor of sizes has an element for each axis or row. Anything larger is data."""
_AS_IN_FORMULAS = frozenset(
    {"Abs", "Add", "Ceil", "Floor", "Max", "Min", "Mul", "Neg", "Round", "Sub"}
    | {"And", "Equal", "Greater", "Not", "Or", "Where"}
)
"""The operators that `host.formula` has under the same name, in lower case."""


def measure(node: ir.Node, walk: Walk) -> None:
    """Shape and Size, which give the sizes of the whole clip and not of the piece."""
    data = node.inputs[0]
    assert data is not None
    x = walk.streams[data]
    dims = walk.examples.dims(data)
    sizes: list[Any] = [each[0] if len(set(each)) == 1 else None for each in dims]
    sizes[x.axis] = _OPAQUE if x.fold else x.length
    if op(node) == "Size":
        _define(node.outputs[0], walk, _objects([_product(sizes)]).reshape(()))
    else:
        _define(node.outputs[0], walk, _objects(sizes[attribute(node, "start") : attribute(node, "end")]))


def timeless(node: ir.Node, walk: Walk) -> None:
    operands = reads(node)
    if any(value in walk.sizes for value in operands):
        for index, result in enumerate(node.outputs):
            _define(result, walk, _computed(node, index, walk))
        return
    if edges := [walk.edges[value] for value in operands if value in walk.edges]:
        edge = Edge(max(each.warmup for each in edges), tuple(end for each in edges for end in each.ends))
        walk.edges |= dict.fromkeys(node.outputs, edge)
    is_drawn = op(node) in RANDOM_OPS
    dims = walk.dims(node.outputs[0]) if is_drawn else []

    def write(writer: Writer) -> None:
        results = writer.again(node, [writer.same(value) for value in node.inputs])
        if is_drawn:  # noise without a time axis is drawn once for the clip
            state = writer.state(dims, walk.examples.dtype(node.outputs[0]))
            state.next = writer.op("Where", writer.is_first_piece(), results[0], state.current)
            results = [state.next]
        writer.held.update(zip(node.outputs, results, strict=True))

    walk.then(write)


def as_written(value: ir.Value, walk: Walk) -> Any:
    """Return the elements of a tensor of sizes in the form that `Writer.numbers` takes."""
    return _resolved(value, walk.sizes[value], walk)


def _define(result: ir.Value, walk: Walk, elements: Any) -> None:
    if any(each is _OPAQUE or isinstance(each, Length) for each in elements.flat):
        walk.sizes[result] = elements
        return
    resolved, dtype = _resolved(result, elements, walk), walk.examples.dtype(result)
    walk.then(lambda writer: writer.held.update({result: writer.numbers(resolved, dtype)}))


def _resolved(value: ir.Value, elements: Any, walk: Walk) -> Any:
    contents = walk.examples.contents(value)
    if contents is None or any(
        each is _OPAQUE or (isinstance(each, Length) and not each.is_whole) for each in elements.flat
    ):
        raise Blocked("it computes with the clip's length")
    flat: list[Size | Dim] = [
        walk.dim(tuple(run.flat[index] for run in contents)) if each is None else each
        for index, each in enumerate(elements.flat)
    ]
    return _objects(flat).reshape(elements.shape)


def _computed(node: ir.Node, index: int, walk: Walk) -> Any:
    """Follow the elements of a node's result. None stands for a size that does not depend on time."""
    result = node.outputs[index]
    shapes = set(walk.examples.shapes(result) or ())
    operands = [walk.elements(value) for value in node.inputs]
    if len(shapes) != 1 or np.prod(shape := shapes.pop()) > _MOST_ELEMENTS:
        culprit = next(value for value in reads(node) if value in walk.sizes).producer()
        raise Blocked("it computes with the clip's length", culprit)
    if result not in walk.examples.from_data and all(
        each is not None for each, value in zip(operands, node.inputs, strict=True) if value
    ):
        with suppress(TypeError, ValueError, Intractable):  # an index or an axis that is no plain number
            if op(node) in kernels.MOVES:
                return _moved(node, shape, operands)
            if op(node) == "Split" and len(shape) == 1:
                start = sum(walk.examples.dims(each)[0][0] for each in node.outputs[:index])
                return np.ravel(operands[0])[start : start + shape[0]]  # type: ignore[arg-type]
            if op(node) == "ReduceProd" and np.prod(shape) == 1:
                return _objects([_product(list(np.ravel(operands[0])))]).reshape(shape)  # type: ignore[arg-type]
            if function := _elementwise(node, walk):
                columns = np.broadcast(*(each for each in operands if each is not None))
                return _objects([_element(function, each) for each in columns]).reshape(shape)
    return np.full(shape, _OPAQUE, object)


def _moved(node: ir.Node, shape: tuple[int, ...], operands: list[Any]) -> Any:
    count = len(operands) if op(node) == "Concat" else 1
    settings = [None if each is None else each.astype(np.int64) for each in operands[count:]]
    moved = kernels.MOVES[op(node)](node, shape, *operands[:count], *settings)
    return moved if isinstance(moved, np.ndarray) else _objects([moved]).reshape(shape)


def _elementwise(node: ir.Node, walk: Walk) -> Callable[..., Any] | None:
    kind = walk.examples.dtype(node.outputs[0]).kind
    functions: dict[str, Callable[..., Any]] = {
        "Cast": lambda x: apply("trunc", x) if kind in "iu" and not getattr(x, "is_whole", False) else x,
        "Clip": lambda x, low, high=None: apply("max", low, x if high is None else apply("min", x, high)),
        "Div": lambda a, b: apply("div", a, b) if kind == "f" else apply("trunc", apply("div", a, b)),
        "GreaterOrEqual": lambda a, b: apply("greater_equal", a, b),
        "Less": lambda a, b: apply("greater", b, a),
        "LessOrEqual": lambda a, b: apply("greater_equal", b, a),
        "Mod": lambda a, b: apply(
            "sub",
            a,
            apply("mul", b, apply("trunc" if attribute(node, "fmod") else "floor", apply("div", a, b))),
        ),
    }
    if op(node) in _AS_IN_FORMULAS:
        return lambda *operands: apply(node.op_type.lower(), *operands)
    is_unusual = (op(node) == "Clip" and node.inputs[1] is None) or (op(node) == "Cast" and kind == "b")
    return None if is_unusual else functions.get(op(node))


def _element(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    if all(isinstance(each, Size) for each in operands):
        return function(*operands)
    return _OPAQUE if any(each is _OPAQUE or isinstance(each, Length) for each in operands) else None


def _product(sizes: list[Any]) -> Any:
    result: Any = 1
    for size in sizes:
        result = _element(lambda a, b: apply("mul", a, b), (result, size))
    return result


def _objects(elements: list[Any]) -> Any:
    """Make an array of objects. `np.array` would unpack those that are tuples."""
    return np.fromiter(elements, object, len(elements))
