"""Candidates with fewer nodes. Each function returns None where it cannot make one."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.reducer.candidate import Candidate, key_of
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.graphs import name_of, reads
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.graph.values import ValueInfo


def without_nodes(candidate: Candidate, keys: Collection[str]) -> Candidate | None:
    """Cut nodes out. What the others read from them takes its real value, and what they read becomes an output."""
    graph = (model := candidate.program.copy_model()).graph
    gone = {node for node in graph if key_of(node) in keys}
    for node in reversed(graph):  # a value that an .npz file cannot hold must go on being computed
        if node not in gone:
            gone -= {value.producer() for value in reads(node) if not _is_storable(candidate, value)}
    kept = [node for node in graph if node not in gone and graphs.op(node) != "Constant"]
    starts = list(dict.fromkeys(v for node in kept for v in reads(node) if v.producer() in gone))
    wanted = {*graph.outputs, *(value for node in gone for value in reads(node))}
    ends = [value for node in reversed(kept) for value in node.outputs if value in wanted]
    ends = [value for value in ends if value.is_graph_output() or _is_storable(candidate, value)]
    if not gone or not ends:
        return None
    try:
        real = candidate.compute(list(map(name_of, starts)))
    except RunError:
        return None
    if not _declare(candidate, [value for value in ends if not value.is_graph_output()]):
        return None

    graph.outputs[:] = dict.fromkeys([*(value for value in graph.outputs if value in ends), *ends])
    varying, known = _from_inputs(graph), candidate.program.values()
    for value in starts:
        name = name_of(value)
        if not isinstance(array := real[name], np.ndarray):
            return None
        fed = ir.Value(name=name)
        _give_type(fed, known[name], array)
        graphs.redirect(value, fed)
        value.name = f"gsurg::cut::{name}"
        if value in varying:
            graph.inputs.append(fed)
        else:
            fed.const_value = ir.Tensor(array, name=name)
            graph.initializers.add(fed)
    return candidate.changed_to(model, real)


def without_outputs(candidate: Candidate, names: Collection[str]) -> Candidate | None:
    graph = (model := candidate.program.copy_model()).graph
    kept = [value for value in graph.outputs if value.name not in names]
    if not 0 < len(kept) < len(graph.outputs):
        return None
    graph.outputs[:] = kept
    return candidate.changed_to(model)


def between(candidate: Candidate, first: str, last: str) -> set[str]:
    """Find the nodes on any path from one node to another, with those two."""
    reached: set[ir.Value] = set()
    after, ends = [], list[ir.Value]()
    for node in candidate.program.model.graph:
        if key_of(node) == first or not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
            after.append(node)
        if key_of(node) == last:
            ends += node.outputs
    return {first, last, *map(key_of, graphs.ancestors(ends).intersection(after))}


def bypasses(candidate: Candidate) -> dict[str, int]:
    """Find the nodes that have an input of their result's type and shape, each with that input's place."""
    nodes = [
        node for node in candidate.program.model.graph if not any(v.is_graph_output() for v in node.outputs)
    ]
    values = (value for node in nodes for value in (*node.inputs, *node.outputs) if value is not None)
    computed = [name_of(value) for value in values if value.name and graphs.constant(value) is None]
    try:
        real = candidate.feeds | candidate.compute([name for name in computed if name not in candidate.feeds])
    except RunError:
        return {}
    forms = {name: (each.dtype, each.shape) for name, each in real.items() if isinstance(each, np.ndarray)}
    found = {}
    for node in nodes:
        form = forms.get(name_of(node.outputs[0]), ())
        fitting = [(place, v) for place, v in enumerate(node.inputs) if v and forms.get(name_of(v)) == form]
        if fitting and len(node.outputs) == 1:  # a computed input keeps the path to the nodes before it
            found[key_of(node)] = min(fitting, key=lambda pair: pair[1].producer() is None)[0]
    return found


def bypassing(places: dict[str, int], candidate: Candidate, keys: Collection[str]) -> Candidate | None:
    """Hand the readers of these nodes the inputs that `bypasses` found."""
    graph = (model := candidate.program.copy_model()).graph
    nodes = [node for node in graph if key_of(node) in keys]
    for node in nodes:
        if (source := node.inputs[places[key_of(node)]]) is not None:
            graphs.redirect(node.outputs[0], source)
    forget_shapes(graph)
    return candidate.changed_to(model) if nodes else None


def inlined(candidate: Candidate) -> Candidate | None:
    if not candidate.program.model.functions:
        return None
    return candidate.changed_to(graphs.inline_functions(candidate.program.copy_model()))


def branches(candidate: Candidate) -> Iterator[Candidate]:
    """Put each branch of each If in that node's place, so that its own nodes can be cut."""
    for key in [key_of(node) for node in candidate.program.model.graph if graphs.op(node) == "If"]:
        for side in ("then_branch", "else_branch"):
            graph = (model := candidate.program.copy_model()).graph
            _splice(graph, next(node for node in graph if key_of(node) == key), side)
            yield candidate.changed_to(model)


def forget_shapes(graph: ir.Graph) -> None:
    """Drop the shapes of inner values, which a change may have made wrong."""
    for value in (value for node in graph for value in node.outputs if not value.is_graph_output()):
        value.shape = None


def _splice(graph: ir.Graph, choice: ir.Node, side: str) -> None:
    branch, names = choice.attributes[side].as_graph(), graphs.Names(graph)
    outer = {name for node in graph for name in (node.name, *map(name_of, node.outputs))}
    for each in (*list(graphs.values_of(branch)), *branch):
        each.name = names.fresh(each.name) if each.name and each.name in outer else each.name
    nodes, results, stored = list(branch), list(branch.outputs), list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    for value in stored:
        graph.initializers.add(value)
    handovers = [ir.Node("", "Identity", [result]) for result in results]
    for old, node in zip(choice.outputs, handovers, strict=True):
        graphs.replace_value(old, node.outputs[0])
    graph.insert_before(choice, [*nodes, *handovers])


def _from_inputs(graph: ir.Graph) -> set[ir.Value]:
    """Find the values that are not constant."""
    varying = set(graph.inputs)
    for node in graph:
        if node.op_type in graphs.RANDOM_OPS or not varying.isdisjoint(reads(node)):
            varying.update(node.outputs)
    return varying


def _is_storable(candidate: Candidate, value: ir.Value) -> bool:
    kind = candidate.program.values()[name_of(value)].type
    is_container = graphs.op(value.producer()) in graphs.CONTAINER_OPS
    return not is_container and (kind in ("", "string") or np.dtype(kind).isbuiltin == 1)


def _declare(candidate: Candidate, outputs: Sequence[ir.Value]) -> bool:
    """Give new outputs the type and the rank that a valid model needs. Tell whether each has a type."""
    known = candidate.program.values()
    unclear = [name for name in map(name_of, outputs) if not known[name].type or known[name].shape is None]
    real: Arrays = {}
    with suppress(RunError):
        real = candidate.compute(unclear)
    for value in outputs:
        _give_type(value, known[name_of(value)], real.get(name_of(value)))
        if value.shape is None and (node := value.producer()) and node.inputs:
            # It neither runs nor has a schema. Most operators keep the type and the rank of their first input.
            like = known[name_of(node.inputs[0])]
            _give_type(value, ValueInfo(like.type, like.shape and (None,) * len(like.shape)), None)
    return all(value.type is not None for value in outputs)


def _give_type(value: ir.Value, info: ValueInfo, example: Any) -> None:
    """Set a value's type and shape. Dynamic sizes stay so, since a runtime may take another path for fixed ones."""
    dims = None if info.shape is None else [size if isinstance(size, int) else None for size in info.shape]
    if isinstance(example, np.ndarray):
        value.dtype = ir.DataType.from_numpy(example.dtype)
        dims = [None] * example.ndim if dims is None else dims
    elif info.type:
        value.dtype = ir.DataType.from_numpy(np.dtype(object if info.type == "string" else info.type))
    if dims is not None:
        value.shape = ir.Shape(dims)
