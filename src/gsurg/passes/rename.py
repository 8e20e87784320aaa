"""`rename`: renames inputs and outputs, and records host steps so that callers can keep the old names."""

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
    for steps, renamed in ((context.bridge.before, inputs), (context.bridge.after, outputs)):
        if renamed:
            steps.append({"step": "rename", "names": renamed})

    # A value that already has one of the new names is renamed first, which also lets two names swap.
    free, wanted = Names(graph), set(names.values())
    for value in (value for each in nested_graphs(graph) for value in list(values_of(each))):
        while value.name in wanted:
            value.name = free.fresh(name_of(value))
    for old, new in names.items():
        ports[old].name = new
