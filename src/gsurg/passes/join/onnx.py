"""`join` on ONNX."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir

from gsurg.passes.join import ports
from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.onnx import opsets
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import (
    RANDOM_OPS,
    Names,
    inherit,
    inline_functions,
    name_of,
    nested_graphs,
    values_of,
)
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.storage import meta
from gsurg.surgery.verify.subject import Subject


def run(model: ir.Model, context: PassContext, *, other: str | None, pairs: dict[str, Any] | None) -> None:
    if other is None:
        raise InputError("join needs the model to go on with, as in join:encoder.onnx.")
    path = Path(other)
    second = context.load(path)
    if second.level != "onnx":
        raise InputError(f"join: {path} is no ONNX model. Convert it first: gsurg apply {path} -o OUT.onnx.")
    links = ports.link(context.program.signature(), second.signature(), path, pairs or {})
    steps, warnings = meta.inherited_steps(path)
    tail = second.copy_model()
    _to_one_opset(model, tail, context)
    outputs = {name_of(value): value for value in model.graph.outputs}
    new_names = _rename_apart(tail, model.graph, links, re.sub(r"\W", "_", path.stem))
    context.bridge.steps = ports.carried(context.steps, steps, links, path, new_names)
    _append(model, tail, links, outputs)

    reference = _at_any_size(second, links)
    if any(node.op_type in RANDOM_OPS for node in reference.model.graph.all_nodes()):
        (joined := context.program.succeeded_by(model)).session()  # which assigns its noise
        reference.follow(joined)
    context.bridge.then = partial(_through, Subject(reference), links, new_names)
    for taker, output in links.items():
        context.note(f"{output!r} feeds {taker!r} of {path}")
    for line in (*warnings, *(f"{old!r} of {path} is now {new!r}" for old, new in new_names.items())):
        context.note(line)


def _to_one_opset(model: ir.Model, tail: ir.Model, context: PassContext) -> None:
    versions = [each.opset_imports.get("", 0) for each in (model, tail)]
    for each in (model, tail):
        opsets.convert(each, max(versions))
    if len(set(versions)) > 1:
        context.note(f"opsets {versions[0]} and {versions[1]} are now {max(versions)}")
    if not model.functions.keys().isdisjoint(tail.functions):
        inline_functions(tail)
    model.functions.update(tail.functions)
    for domain, version in tail.opset_imports.items():
        model.opset_imports[domain] = max(version, model.opset_imports.get(domain, 0))
    model.ir_version = max(model.ir_version, tail.ir_version)
    for key, value in tail.metadata_props.items():
        model.metadata_props.setdefault(key, value)


def _rename_apart(tail: ir.Model, head: ir.Graph, links: ports.Links, stem: str) -> dict[str, str]:
    """Make all names unique. An input or output keeps its own if it can. Return the new names of those that cannot."""
    kept = {name_of(value) for value in head.outputs} - set(links.values())
    kept |= {name_of(value) for value in head.inputs}
    own = [value for value in tail.graph.inputs if value.name not in links] + list(tail.graph.outputs)
    wanted = {name_of(value) for value in own} - kept
    heads, tails = Names(head), Names(tail.graph)

    def fresh(name: str) -> str:
        """Find a name that neither graph has."""
        while (found := heads.fresh(name)) != tails.fresh(found):
            pass
        return found

    new_names, taken = dict[str, str](), set[str | None]()
    for value in (value for graph in nested_graphs(head) for value in list(values_of(graph))):
        value.name = fresh(name_of(value)) if value.name in wanted else value.name
        taken.add(value.name)
    for value in (value for graph in nested_graphs(tail.graph) for value in list(values_of(graph))):
        if value.name and value.name in taken and not (value.is_graph_input() and value.name in links):
            old, value.name = value.name, fresh(f"{stem}_{value.name}")
            if value in own:
                new_names[old] = value.name
    nodes = {node.name for node in head.all_nodes()}
    for node in tail.graph.all_nodes():
        node.name = fresh(f"{stem}_{node.name}") if node.name and node.name in nodes else node.name
    return new_names


def _append(model: ir.Model, tail: ir.Model, links: ports.Links, outputs: dict[str, ir.Value]) -> None:
    """Move the second graph into the first. `outputs` are the first one's, by the names that they had."""
    head, graph = model.graph, tail.graph
    write = Builder(head).at_end("join")
    _rename_dims(
        tail, head, {value: outputs[links[name_of(value)]] for value in graph.inputs if value.name in links}
    )
    inputs, results, weights = list(graph.inputs), list(graph.outputs), list(graph.initializers.values())
    graph.inputs.clear()
    graph.outputs.clear()
    graph.initializers.clear()
    for value in [value for value in inputs if value.name in links]:
        source = outputs[links[name_of(value)]]
        if source.dtype != value.dtype:
            source = write.op("Cast", source, to=value.dtype)
        value.replace_all_uses_with(source)
        if value in results:
            inherit(passed_on := write.op("Identity", source), value)
            results = [passed_on if each is value else each for each in results]
        inputs.remove(value)
        weights = [each for each in weights if each is not value]
    nodes = list(graph)
    graph.remove(nodes)
    head.extend(nodes)
    head.inputs.extend(inputs)
    for value in weights:
        head.initializers.add(value)
    head.outputs[:] = [*results, *(value for name, value in outputs.items() if name not in links.values())]

    known = Analysis.of(model)
    for value in results:
        if (
            (shape := known.shape(value)) is not None
            and value.shape is not None
            and len(shape) == len(value.shape)
        ):
            sizes = zip(shape, value.shape, strict=True)
            value.shape = ir.Shape([found if isinstance(found, int) else old for found, old in sizes])


def _rename_dims(tail: ir.Model, head: ir.Graph, fed: dict[ir.Value, ir.Value]) -> None:
    """Spell the second model's sizes in the first one's terms. Runtimes take equal names for equal sizes."""
    values = [value for graph in nested_graphs(head) for value in values_of(graph)]
    taken = {word for value in values for dim in value.shape or () for word in re.findall(r"\w+", str(dim))}
    same = {
        str(own): str(theirs)
        for value, source in fed.items()
        for own, theirs in zip(value.shape or (), source.shape or (), strict=False)
        if not isinstance(own, int) and own.value and (isinstance(theirs, int) or theirs.value)
    }

    def spelled(dim: int | ir.SymbolicDim) -> int | str | None:
        if isinstance(dim, int) or dim.value is None:
            return dim if isinstance(dim, int) else None
        if dim.value in same:
            return int(same[dim.value]) if same[dim.value].isdecimal() else same[dim.value]
        words = set(re.findall(r"[A-Za-z_]\w*", dim.value))
        if words.isdisjoint(taken | same.keys()):
            return dim.value
        return f"{dim.value}_2" if dim.value.isidentifier() else None

    for value in (value for graph in nested_graphs(tail.graph) for value in values_of(graph)):
        if value.shape is not None and not value.shape.is_static():
            value.shape = ir.Shape(map(spelled, value.shape))


def _at_any_size(second: Program, links: ports.Links) -> Program:
    """Let the second model take whatever the first gives, as it will once they are one."""
    model = second.copy_model()
    for value in model.graph.inputs:
        if value.name in links and value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))
    return second.succeeded_by(model)


def _through(
    second: Subject, links: ports.Links, names: dict[str, str], inputs: Arrays, outputs: Arrays
) -> Arrays:
    feeds = {}
    for port in second.program.signature().inputs:
        if port.name in links:
            feeds[port.name] = outputs[links[port.name]].astype(port.type, copy=False)
        elif (name := names.get(port.name, port.name)) in inputs:
            feeds[port.name] = inputs[name]
    rest = {name: each for name, each in outputs.items() if name not in links.values()}
    return {names.get(name, name): each for name, each in second.run(Sample("", feeds)).items()} | rest
