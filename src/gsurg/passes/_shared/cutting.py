"""Cuts an ONNX graph down to the part between chosen values, for `extract` and `strip-stft`."""

import numpy as np
import onnx_ir as ir

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.facts import static
from gsurg.surgery.graph.onnx.analysis.sizes import Size, as_linear, lone_unknown, spell
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import ancestors, name_of, reads
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.session import Probe


def keep_between(
    model: ir.Model, context: PassContext, starts: list[ir.Value], ends: list[ir.Value]
) -> list[ir.Value]:
    """Cut the graph down to what computes `ends` from `starts`, and return the new inputs for `starts`.

    The old inputs that are still needed follow those in the graph's list.
    """
    graph, known, builder = model.graph, Analysis.of(model), Builder(model.graph)
    inner = [value for value in (*starts, *ends) if not (value.is_graph_input() or value.is_graph_output())]
    _declare(inner, starts, known, context)
    _remeasure(ends, starts, known, builder)
    needed = needed_values(ends, starts)
    others = [value for value in graph.inputs if value in needed and value not in starts]

    graph.outputs[:] = ends
    fed = [_as_input(value, builder) for value in starts if value in needed]
    graph.inputs[:] = fed + others
    prune(graph)
    if starts:
        after = Analysis.of(model)
        for value in graph.outputs:
            if not value.is_graph_input():
                value.shape = after.declared_shape(value) or value.shape
    return fed


def needed_values(ends: list[ir.Value], starts: list[ir.Value]) -> set[ir.Value]:
    """Return the values that are read on the way from `starts` to `ends`."""
    return {*ends, *(value for node in ancestors(ends, starts) for value in reads(node))}


def _declare(values: list[ir.Value], starts: list[ir.Value], known: Analysis, context: PassContext) -> None:
    """Give each value the type and shape that a model's interface needs, running the model where they are unknown."""
    unknown = [
        name_of(v) for v in values if not known[v].dtype or (known.shape(v) is None and v.shape is None)
    ]
    seen = {}
    if unknown:
        feeds = context.sampler.feeds_for(context.program)[0]
        seen = context.program.session(Probe(fetch=unknown))(feeds)
    names: dict[Size, str] = {}
    for value in values:
        example, shape = seen.get(name_of(value)), known.shape(value)
        if name_of(value) in seen and not isinstance(example, np.ndarray):
            raise InputError(f"extract: {value.name!r} is no tensor. Cut before or after the sequence.")
        dtype = known[value].dtype if example is None else ir.DataType.from_numpy(example.dtype)
        value.type = ir.TensorType(dtype or ir.DataType.UNDEFINED)
        if shape is not None and value in starts:
            # An input's size is free, however the whole model derived it.
            plain = (spell(size) if lone_unknown(size) else None for size in shape)
            fresh = (names.setdefault(size, f"{value.name}_{axis}") for axis, size in enumerate(shape))
            dims = zip(shape, plain, fresh, strict=True)
            value.shape = ir.Shape(
                [s if isinstance(s, int) else p if p and p.isidentifier() else f for s, p, f in dims]
            )
        elif shape is not None:
            value.shape = known.declared_shape(value)
        elif example is not None:
            value.shape = ir.Shape([f"{value.name}_{axis}" for axis in range(example.ndim)])


def _remeasure(ends: list[ir.Value], starts: list[ir.Value], known: Analysis, builder: Builder) -> None:
    """Compute sizes from the new inputs where possible, since exporters read them off the old ones."""
    axes: dict[Size, tuple[ir.Value, int]] = {}
    for value in starts:
        for axis, size in enumerate(known.shape(value) or ()):
            axes.setdefault(size, (value, axis))
    inside = set(starts)
    for node in builder.graph:
        if not inside.isdisjoint(reads(node)):
            inside.update(node.outputs)

    needed = ancestors(ends, starts) if starts else set()
    for node in [node for node in builder.graph if node in needed]:
        value, facts = node.outputs[0], known[node.outputs[0]]
        if value in inside or value.is_graph_output() or facts.content is None or facts.tensor is not None:
            continue
        sizes = facts.content.ravel().tolist()
        if all(isinstance(size, int) or any(as_linear(size, base) for base in axes) for size in sizes):
            write = builder.before(node)
            pieces = (size if isinstance(size, int) else _measure(write, size, axes) for size in sizes)
            value.replace_all_uses_with(write.op("Reshape", write.sizes(*pieces), static(facts.shape)))


def _measure(write: Builder, size: Size, axes: dict[Size, tuple[ir.Value, int]]) -> ir.Value:
    """Compute a size from the first of the axes of which it is a linear function."""
    base, factor, offset = next((base, *terms) for base in axes if (terms := as_linear(size, base)))
    result = write.size(*axes[base])
    result = result if factor == 1 else write.op("Mul", result, [factor])
    return result if offset == 0 else write.op("Add", result, [offset])


def _as_input(value: ir.Value, builder: Builder) -> ir.Value:
    if value.is_graph_input():
        return value
    name, value.name = value.name, builder.names.fresh(f"{value.name}_inside")
    fed = ir.Value(name=name, type=value.type, shape=value.shape)
    value.replace_all_uses_with(fed, replace_graph_outputs=True)
    return fed
