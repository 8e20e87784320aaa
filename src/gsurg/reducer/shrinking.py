"""Candidates with the same nodes, and smaller tensors or fewer inputs. None stands for no change."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.reducer.candidate import Candidate
from gsurg.reducer.cuts import forget_shapes
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.graph.values import CONTENT_ELEMENTS

_COUNTING_ATTRIBUTES = ("group", "hidden_size", "split", "K", "N")
_LITTLE_DATA = 256
"""A tensor of up to this many elements is not worth shrinking, and is small enough to become a constant."""
_PATTERN = 61
"""How many numbers a large weight is filled with, over and over. It is prime, so that the rows still differ."""


def sizes(candidate: Candidate) -> list[int]:
    """List the lengths of the axes of large tensors, from the one that holds most elements."""
    shapes = [each.shape for each in candidate.feeds.values()]
    shapes += [
        tensor.shape.numpy()[: _free_axes(value)] for value, tensor in _constants(candidate.program.model)
    ]
    held = Counter[int]()
    for shape in shapes:
        held.update(dict.fromkeys(shape, int(np.prod(shape))))
    return [size for size, elements in held.most_common() if elements > _LITTLE_DATA]


def resized(candidate: Candidate, old: int, new: int, *, multiples: bool) -> Candidate:
    """Shorten each axis of one length, and change that number where the graph spells it out.

    With `multiples`, axes that are a multiple of that length shrink in proportion, as the four gates of an LSTM must.
    """

    def scaled(size: Any) -> Any:
        applies = isinstance(size, int) and size > 0 and (size % old == 0 if multiples else size == old)
        return size // old * new if applies else size

    def cropped(array: Any, axes: int | None = None) -> Any:
        if array.dtype == np.int64 and array.size <= CONTENT_ELEMENTS:
            return np.reshape([scaled(each) for each in array.ravel().tolist()], array.shape).astype(np.int64)
        return np.array(array[(*(slice(scaled(size)) for size in array.shape[:axes]), ...)])

    graph = (model := candidate.program.copy_model()).graph
    _change_constants(model, lambda value, array: cropped(array, _free_axes(value)))
    for value in (*graph.inputs, *graph.outputs):
        value.shape = value.shape and ir.Shape(map(scaled, value.shape))
    for node in graph:
        for name in node.attributes.keys() & _COUNTING_ATTRIBUTES:
            was = node.attributes[name]
            counts = [*map(scaled, was.value)] if was.type is ir.AttributeType.INTS else scaled(was.value)
            node.attributes[name] = ir.Attr(name, was.type, counts)
    forget_shapes(graph)
    return candidate.changed_to(model, {name: cropped(each) for name, each in candidate.feeds.items()})


def small_inputs(candidate: Candidate) -> list[str]:
    """List the inputs worth freezing. A first operand stays, or a runtime would compute its node while loading."""
    inputs = candidate.program.model.graph.inputs
    further = [name_of(value) for value in inputs if all(place for _, place in value.uses())]
    small = [
        name for name in further if name in candidate.feeds and candidate.feeds[name].size <= _LITTLE_DATA
    ]
    return small[1:] if len(small) == len(inputs) else small


def frozen(candidate: Candidate, names: Collection[str]) -> Candidate | None:
    """Turn inputs into constants with their real values."""
    graph = (model := candidate.program.copy_model()).graph
    chosen = [value for value in graph.inputs if value.name in names]
    for value in chosen:
        graph.inputs.remove(value)
        value.const_value = ir.Tensor(candidate.feeds[name_of(value)], name=value.name)
        value.shape = ir.Shape(value.const_value.shape)
        graph.initializers.add(value)
    return candidate.changed_to(model) if chosen else None


def with_repeating_weights(candidate: Candidate) -> Candidate | None:
    """Fill large weights with their first few numbers, which compresses well and gives no trained model away."""

    def is_large(tensor: Any) -> bool:
        return bool(tensor.size > _LITTLE_DATA * _PATTERN)

    if not any(is_large(tensor) for _, tensor in _constants(candidate.program.model)):
        return None
    model = candidate.program.copy_model()
    _change_constants(
        model, lambda _, array: np.resize(array.flat[:_PATTERN], array.shape) if is_large(array) else array
    )
    return candidate.changed_to(model)


def without_annotations(candidate: Candidate) -> Candidate | None:
    """Remove metadata and doc strings, which may hold the paths and the source of a model."""
    model = candidate.program.copy_model()
    parts: list[Any] = [model]
    for graph in graphs.all_graphs(model):
        parts += [graph, *graph, *graphs.values_of(graph)]
    if not any(part.metadata_props or part.doc_string for part in parts):
        return None
    for part in parts:
        part.metadata_props.clear()
        part.doc_string = None
    return candidate.changed_to(model)


def _constants(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    for value in list(graphs.values_of(model.graph)):
        if (tensor := graphs.constant(value)) is not None:
            yield value, tensor


def _change_constants(model: ir.Model, change: Callable[[ir.Value, Any], Any]) -> None:
    for value, tensor in _constants(model):
        new = ir.Tensor(change(value, tensor.numpy()), tensor.dtype, name=tensor.name)
        value.shape = ir.Shape(new.shape)
        if (node := value.producer()) is None:
            value.const_value = new
        else:
            node.attributes.clear()
            node.attributes["value"] = ir.AttrTensor("value", new)


def _free_axes(weight: ir.Value) -> int | None:
    """Count the leading axes that may shrink. A convolution's attributes go with the size of its kernel."""
    return 2 if any(node.op_type.startswith("Conv") for node, _ in weight.uses()) else None
