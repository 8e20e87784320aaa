"""Cuts a part out of a graph, by the names of values or by a module's path."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from gsurg.surgery.errors import CheckError, InputError, suggest
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.sizes import Size, as_linear, lone_unknown, spell
from gsurg.surgery.graph.onnx.builder import Builder, Writer
from gsurg.surgery.graph.onnx.graphs import ancestors, name_of, prune, reads, values_of
from gsurg.surgery.graph.onnx.rows import scope_of
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.session import Probe


def run(
    model: ir.Model,
    context: PassContext,
    *,
    outputs: list[str] | None,
    inputs: list[str] | None,
    scope: str | None,
) -> None:
    if not (outputs or inputs or scope):
        raise InputError("extract needs outputs=, inputs= or scope=. See `gsurg passes extract`.")
    graph = model.graph
    starts, ends = _boundary(graph, scope) if scope else ([], list(graph.outputs))
    starts, ends = _named(graph, inputs) or starts, _named(graph, outputs) or ends
    if inputs and (unread := [value.name for value in starts if value not in _needed(ends, starts)]):
        raise CheckError(f"the outputs do not depend on {unread[0]!r}. Leave it out of inputs=.")
    fed = keep_between(model, context, starts, ends)
    if starts and (others := [repr(value.name) for value in graph.inputs if value not in fed]):
        context.note(f"the part also needs {', '.join(others)}")
    context.changed("extract", map(name_of, graph.outputs))


def keep_between(
    model: ir.Model, context: PassContext, starts: list[ir.Value], ends: list[ir.Value]
) -> list[ir.Value]:
    """Returns the inputs that stand for `starts`. The old inputs that are still needed follow them."""
    graph, known, builder = model.graph, Analysis.of(model), Builder(model)
    inner = [value for value in (*starts, *ends) if not (value.is_graph_input() or value.is_graph_output())]
    _declare(inner, starts, known, context)
    _remeasure(ends, starts, known, builder)
    needed = _needed(ends, starts)
    others = [value for value in graph.inputs if value in needed and value not in starts]

    graph.outputs[:] = ends
    fed = [_as_input(value, builder) for value in starts if value in needed]
    graph.inputs[:] = fed + others
    prune(graph)
    if starts:
        after = Analysis.of(model)
        for value in graph.outputs:
            value.shape = (
                value.shape if value.is_graph_input() else after.declared_shape(value) or value.shape
            )
    return fed


def _needed(ends: list[ir.Value], starts: list[ir.Value]) -> set[ir.Value]:
    return {*ends, *(value for node in ancestors(ends, starts) for value in reads(node))}


def _named(graph: ir.Graph, names: Sequence[str] | None) -> list[ir.Value]:
    values = {name_of(value): value for value in values_of(graph)}
    for name in names or ():
        if not name or name not in values:
            raise CheckError(f"the main graph has no value {name!r}. {suggest(name, values)}")
    return [values[name] for name in dict.fromkeys(names or ())]


def _boundary(graph: ir.Graph, wanted: str) -> tuple[list[ir.Value], list[ir.Value]]:
    """The data that flows into and out of a module. Constants and sizes come along instead."""
    scopes = {node: scope_of(node) for node in graph}
    path = _resolve(wanted, scopes.values())
    nodes = {node for node, scope in scopes.items() if f"{scope}.".startswith(f"{path}.")}
    from_inputs = set(graph.inputs)
    for node in graph:
        if node.op_type not in ("Shape", "Size") and not from_inputs.isdisjoint(reads(node)):
            from_inputs.update(node.outputs)

    inner = [node for node in graph if node in nodes]
    outer = [node for node in graph if node not in nodes and node.op_type not in ("Shape", "Size")]
    read_outside = {*graph.outputs, *(value for node in outer for value in reads(node))}
    starts = [v for node in inner for v in reads(node) if v in from_inputs and v.producer() not in nodes]
    ends = [
        value for node in inner for value in node.outputs if value in from_inputs and value in read_outside
    ]
    if not ends:
        raise CheckError(f"the module {path!r} computes nothing from the inputs. Name a larger one.")
    return list(dict.fromkeys(starts)), ends


def _resolve(wanted: str, scopes: Iterable[str]) -> str:
    """The whole path, which may be given without its first parts if that is clear."""
    paths = dict.fromkeys(
        ".".join(scope.split(".")[:n]) for scope in scopes if scope for n in range(1, scope.count(".") + 2)
    )
    wanted = wanted.strip("/").replace("/", ".")
    matches = [wanted] if wanted in paths else [path for path in paths if path.endswith(f".{wanted}")]
    if len(matches) > 1:
        raise InputError(f"extract: scope={wanted} fits {len(matches)} modules. {suggest('', matches)}")
    if not paths:
        raise CheckError("the model records no module paths. Cut it with inputs= and outputs= instead.")
    if not matches:
        raise CheckError(f"the model has no module {wanted!r}. {suggest(wanted, paths)}")
    return matches[0]


def _declare(values: list[ir.Value], starts: list[ir.Value], known: Analysis, context: PassContext) -> None:
    """Gives each value the type and shape that a model's interface needs."""
    unknown = [
        name_of(v) for v in values if known[v].dtype is None or (known.shape(v) is None and v.shape is None)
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
    """Exporters work sizes out from the model's own inputs. Work them out from the new ones where possible."""
    axes = [(size, value, axis) for value in starts for axis, size in enumerate(known.shape(value) or ())]
    inside = set(starts)
    for node in builder.graph:
        if not inside.isdisjoint(reads(node)):
            inside.update(node.outputs)

    def recipe(size: Size) -> tuple[ir.Value, int, int, int] | None:
        found = ((value, axis, *terms) for base, value, axis in axes if (terms := as_linear(size, base)))
        return next(found, None)

    needed = ancestors(ends, starts) if starts else set()
    for node in [node for node in builder.graph if node in needed]:
        value, facts = node.outputs[0], known[node.outputs[0]]
        if value in inside or value.is_graph_output() or facts.content is None or facts.tensor is not None:
            continue
        sizes = facts.content.ravel().tolist()
        if all(isinstance(size, int) or recipe(size) for size in sizes):
            write = builder.before(node)
            pieces = [
                _measure(write, *how) if (how := recipe(size)) else write.constant([size]) for size in sizes
            ]
            joined = write.op("Concat", *pieces, axis=0)
            value.replace_all_uses_with(
                write.op("Reshape", joined, write.constant(facts.shape, ir.DataType.INT64))
            )


def _measure(write: Writer, value: ir.Value, axis: int, factor: int, offset: int) -> ir.Value:
    size = write.op("Gather", write.op("Shape", value), write.constant([axis]))
    size = size if factor == 1 else write.op("Mul", size, write.constant(factor))
    return size if offset == 0 else write.op("Add", size, write.constant(offset))


def _as_input(value: ir.Value, builder: Builder) -> ir.Value:
    if value.is_graph_input():
        return value
    name, value.name = value.name, builder.names.fresh(f"{value.name}_inside")
    fed = ir.Value(name=name, type=value.type, shape=value.shape)
    value.replace_all_uses_with(fed, replace_graph_outputs=True)
    return fed
