"""Renames inputs and outputs. The host steps translate, so they keep speaking the original's names."""

from collections import Counter
from typing import Any

import onnx_ir as ir

from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.onnx.graphs import Names, name_of, nested_graphs, values_of
from gsurg.surgery.run.context import PassContext


def run(model: ir.Model, context: PassContext, *, names: dict[str, Any] | None) -> None:
    graph = model.graph
    ports = {name_of(value): value for value in (*graph.inputs, *graph.outputs)}
    if not names:
        raise InputError("rename needs old=new. See `gsurg passes rename`.")
    for old, new in names.items():
        if old not in ports:
            raise InputError(f"rename: the model has no input or output {old!r}. {suggest(old, ports)}")
        if not isinstance(new, str) or not new:
            raise InputError(f"rename: give {old!r} a new name, as in {old}=audio.")
    [(commonest, count)] = Counter(names.get(name, name) for name in ports).most_common(1)
    if count > 1:
        raise InputError(f"rename: two inputs or outputs would be called {commonest!r}. Choose another name.")

    inputs = {old: new for old, new in names.items() if ports[old].is_graph_input()}
    outputs = {new: old for old, new in names.items() if ports[old].is_graph_output()}
    context.bridge.before += [{"step": "rename", "names": inputs}] if inputs else []
    context.bridge.after += [{"step": "rename", "names": outputs}] if outputs else []

    # Whatever has a wanted name makes way first, which also lets two names swap.
    free, wanted = Names(graph), set(names.values())
    for value in [
        value for each in nested_graphs(graph) for value in values_of(each) if value.name in wanted
    ]:
        while value.name in wanted:
            value.name = free.fresh(name_of(value))
    for old, new in names.items():
        ports[old].name = new
