"""`extract`: cuts a part out of a graph, given by the names of values or by a module's path."""

from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from gsurg.passes._shared.cutting import keep_between, needed_values
from gsurg.passes._shared.inside_branch import inside
from gsurg.surgery.errors import CheckError, InputError, suggest
from gsurg.surgery.graph.onnx.graphs import name_of, op, reads, subgraphs, values_of
from gsurg.surgery.graph.onnx.rows import scope_of
from gsurg.surgery.run.context import PassContext


def run(
    model: ir.Model,
    context: PassContext,
    *,
    outputs: list[str] | None,
    inputs: list[str] | None,
    scope: str | None,
    before: str | None,
    after: str | None,
) -> None:
    if not (outputs or inputs or scope or before or after):
        raise InputError(
            "extract needs outputs=, inputs=, scope=, before= or after=. See `gsurg passes extract`."
        )
    if before and (outputs or scope):
        raise InputError("extract: before= says where the part ends, as outputs= and scope= do. Keep one.")
    if after and (outputs or scope or before):
        raise InputError(
            "extract: after= says where the part ends, as outputs=, scope= and before= do. Keep one."
        )
    graph = model.graph
    starts, ends = _boundary(graph, scope) if scope else ([], list(graph.outputs))
    ends = _boundary(graph, after)[1] if after else ends
    if before and not (
        ends := [value for value in _boundary(graph, before)[0] if not value.is_graph_input()]
    ):
        raise CheckError(f"nothing is computed before the module {before!r}. Name a later one.")
    starts, ends = _named(graph, inputs) or starts, _named(graph, outputs) or ends
    if inputs and (unread := [value.name for value in starts if value not in needed_values(ends, starts)]):
        raise CheckError(f"the outputs do not depend on {unread[0]!r}. Leave it out of inputs=.")
    fed = keep_between(model, context, starts, ends)
    if starts and (others := [repr(value.name) for value in graph.inputs if value not in fed]):
        context.note(f"the part also needs {', '.join(others)}")
    context.changed("extract", map(name_of, graph.outputs))


def _named(graph: ir.Graph, names: Sequence[str] | None) -> list[ir.Value]:
    values = {name_of(value): value for value in values_of(graph)}
    for name in names or ():
        if not name or name not in values:
            for node in graph:
                if any(value.name == name for inner in _inside(node) for value in inner.outputs):
                    raise CheckError(f"the value {name!r} is {inside(node)}")
            raise CheckError(f"the main graph has no value {name!r}. {suggest(name, values)}")
    return [values[name] for name in dict.fromkeys(names or ())]


def _boundary(graph: ir.Graph, wanted: str) -> tuple[list[ir.Value], list[ir.Value]]:
    """Return the values that flow into and out of a module. Constants and sizes are kept in the part instead."""
    scopes = {node: scope_of(node) for node in graph}
    hidden = {scope_of(inner): node for node in graph for inner in _inside(node)}
    path = _resolve(wanted, [*scopes.values(), *hidden], hidden)
    nodes = {node for node, scope in scopes.items() if _is_in(scope, path)}
    for scope, node in hidden.items():
        if _is_in(scope, path) and node not in nodes:
            raise CheckError(f"the module {path!r} is {inside(node)}")
    from_inputs = set(graph.inputs)
    for node in graph:
        if node.op_type not in ("Shape", "Size") and not from_inputs.isdisjoint(reads(node)):
            from_inputs.update(node.outputs)

    inner = [node for node in graph if node in nodes]
    outer = [node for node in graph if node not in nodes and node.op_type not in ("Shape", "Size")]
    read_outside = {*graph.outputs, *(value for node in outer for value in reads(node))}
    starts = [v for node in inner for v in reads(node) if v in from_inputs and v.producer() not in nodes]
    ends = [v for node in inner for v in node.outputs if v in from_inputs and v in read_outside]
    if not ends:
        raise CheckError(f"the module {path!r} computes nothing from the inputs. Name a larger one.")
    return list(dict.fromkeys(starts)), ends


def _inside(node: ir.Node) -> list[ir.Node]:
    return [inner for graph in subgraphs(node) for inner in graph.all_nodes() if op(inner) != "Constant"]


def _is_in(scope: str, path: str) -> bool:
    return f"{scope}.".startswith(f"{path}.")


def _resolve(wanted: str, scopes: Iterable[str], hidden: Mapping[str, ir.Node]) -> str:
    """Return the full path of a module, which the user may give by its last parts if they fit only one."""
    paths = dict.fromkeys(
        ".".join(scope.split(".")[:n]) for scope in scopes if scope for n in range(1, scope.count(".") + 2)
    )
    wanted = wanted.strip("/").replace("/", ".")
    matches = [wanted] if wanted in paths else [path for path in paths if path.endswith(f".{wanted}")]
    # Each branch may have its own copy of a module, and naming one of those would not help.
    if len(matches) > 1 and not all(any(_is_in(scope, path) for scope in hidden) for path in matches):
        raise InputError(f"extract: {wanted!r} fits {len(matches)} modules. {suggest('', matches)}")
    if not paths:
        raise CheckError("the model records no module paths. Cut it with inputs= and outputs= instead.")
    if not matches:
        raise CheckError(f"the model has no module {wanted!r}. {suggest(wanted, paths)}")
    return matches[0]
