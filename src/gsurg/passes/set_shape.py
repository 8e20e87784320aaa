"""Pins dynamic dimensions, or names them."""

import re
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from gsurg.surgery.context import PassContext
from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.formats.onnx.analysis import Analysis
from gsurg.surgery.formats.onnx.graphs import name_of, nested_graphs, values_of
from gsurg.surgery.samples.dims import evaluate

Dim = int | str


def run(model: ir.Model, context: PassContext, *, dims: dict[str, Any] | None, fit: bool) -> None:
    if not dims:
        raise InputError("set-shape needs a size, as in T=100, or a name, as in s37=frames.")
    graph = model.graph
    by_name: dict[str, Dim] = {}
    by_place: list[tuple[ir.Value, int, Dim]] = []
    for key, wanted in dims.items():
        for value, axis, dim in _places(graph, key, wanted):
            assert value.shape is not None
            old = value.shape[axis]
            if isinstance(old, int) and old >= 0:
                if dim != old:
                    raise InputError(
                        f"set-shape: axis {axis} of {value.name!r} is fixed at {old}, and the graph may rely on "
                        "that. Export the model again with that axis dynamic."
                    )
            elif isinstance(dim, int) and not value.is_graph_input():
                raise InputError(
                    f"set-shape: {key} follows from the inputs. Pin one of their dimensions instead."
                )
            else:
                by_place.append((value, axis, dim))
                if (
                    (name := getattr(old, "value", None))
                    and name != "?"
                    and by_name.setdefault(name, dim) != dim
                ):
                    raise InputError(
                        f"set-shape: {name} cannot be both {by_name[name]} and {dim}. Give it once."
                    )

    if fit:
        _record_fit(by_place, context)
    for value in (value for each in nested_graphs(graph) for value in values_of(each)):
        if value.shape is not None and not value.shape.is_static():
            value.shape = ir.Shape([_substitute(dim, by_name) for dim in value.shape])
    for value, axis, dim in by_place:
        value.shape = ir.Shape([dim if index == axis else old for index, old in enumerate(value.shape or ())])
    _update_outputs(model)
    for value in (*graph.inputs, *graph.outputs)[:4]:
        context.note(f"{value.name} is {value.shape}")


def _record_fit(places: list[tuple[ir.Value, int, Dim]], context: PassContext) -> None:
    steps = [
        {"step": "fit", "input": v.name, "axis": axis, "length": n}
        for v, axis, n in places
        if isinstance(n, int)
    ]
    if not steps:
        raise InputError("set-shape: fit=true needs a size to pad or cut to, as in frames=469.")
    context.bridge.before += steps
    # Padding changes the result, so it is compared with the old graph on the padded inputs.
    context.bridge.reference = context.program


def _places(graph: ir.Graph, key: str, wanted: Any) -> Iterator[tuple[ir.Value, int, Dim]]:
    """`key` is a dimension's name, `input[axis]`, or an input with a whole shape."""
    ports = {name_of(value): value for value in (*graph.inputs, *graph.outputs) if value.shape is not None}
    is_shape = isinstance(wanted, list | tuple) or str(wanted).startswith("[")
    if is_shape and key in ports:
        listed = (
            wanted
            if isinstance(wanted, list | tuple)
            else [d for d in wanted.strip("[]").split(",") if d.strip()]
        )
        if len(listed) != len(ports[key].shape or ()):
            raise InputError(f"set-shape: {key!r} is {ports[key].shape}, so give as many dimensions.")
        yield from ((ports[key], axis, _dim(key, dim)) for axis, dim in enumerate(listed))
        return

    axes = [(value, axis, dim) for value in ports.values() for axis, dim in enumerate(value.shape or ())]
    spelled = [
        (value, axis)
        for value, axis, dim in axes
        if key in (getattr(dim, "value", None), f"{value.name}[{axis}]")
    ]
    if is_shape or not spelled:
        dynamic = dict.fromkeys(
            dim.value or f"{v.name}[{axis}]" for v, axis, dim in axes if not isinstance(dim, int)
        )
        kind, known = ("input", ports) if is_shape else ("dynamic dimension", dynamic)
        raise InputError(f"set-shape: the model has no {kind} {key!r}. {suggest(key, known)}")
    in_inputs = [(value, axis) for value, axis in spelled if value.is_graph_input()]
    yield from ((value, axis, _dim(key, wanted)) for value, axis in in_inputs or spelled)


def _dim(key: str, wanted: Any) -> Dim:
    text = str(wanted).strip()
    if re.fullmatch(r"[0-9]{1,12}", text):
        return int(text)
    if not text.isidentifier():
        raise InputError(f"set-shape: {key}={text} is neither a size nor a name.")
    return text


def _substitute(dim: int | ir.SymbolicDim, by_name: dict[str, Dim]) -> Dim | None:
    """Also inside arithmetic, such as `256*frames`."""
    if isinstance(dim, int) or not dim.value:
        return dim if isinstance(dim, int) else None
    if dim.value in by_name:
        return by_name[dim.value]
    text = re.sub(r"[A-Za-z_]\w*", lambda name: str(by_name.get(name[0], name[0])), dim.value)
    if text == dim.value or not re.search(r"[-+*/%]", text):
        return dim.value
    size = evaluate(text)
    return text if size is None else size


def _update_outputs(model: ir.Model) -> None:
    """Sizes that have become fixed."""
    known = Analysis.of(model)
    for value in model.graph.outputs:
        shape = known.shape(value)
        if shape is not None and value.shape is not None and len(shape) == len(value.shape):
            value.shape = ir.Shape(
                [new if isinstance(new, int) else old for new, old in zip(shape, value.shape, strict=True)]
            )
