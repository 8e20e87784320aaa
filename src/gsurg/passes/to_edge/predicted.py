"""Gives each length that a model predicts, such as a sum of durations, a bound for ExecuTorch to plan memory by."""

import math
from bisect import bisect_left
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.bounded import bounded_size
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED, Interface
from gsurg.surgery.graph.aten.retrace import with_new_sizes
from gsurg.surgery.graph.ports import sizes_in
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.session import Probe

_HEADROOM = 2
"""Slow speech is about twice as long as usual. The bound is then rounded up to a power of two."""
_LARGEST_BOUND = 1 << 31


def with_bounds(program: ExportedProgram, context: PassContext, max_length: int | None) -> ExportedProgram:
    """`max_length` is the length that the longest output must be able to reach."""
    if not any(map(_predicted_size, program.graph.nodes)):
        return program
    editor = Editor(program)
    found = {node: size for node in editor.graph.nodes if (size := _predicted_size(node)) is not None}
    outputs = editor.outputs()
    for node, (example, estimate) in _observed(editor.program, found, context).items():
        if example < SMALLEST_TRACED:
            continue
        lengths = partial(_output_lengths, outputs, found[node].node.expr)
        bound = 1 << math.ceil(math.log2(_HEADROOM * estimate))
        if max_length is not None and lengths(bound):
            bound = max(_smallest_reaching(max_length, lengths), SMALLEST_TRACED + 1)
        place = nodes.source_of(node) or f"the {nodes.describe_node(node)}"
        size = partial(bounded_size, key=node.name, example=min(example, bound - 1), bound=bound)
        rule = _repeated if nodes.op(node) == "repeat_interleave" else _item
        editor.replace(node, editor.trace(partial(rule, size), nodes.arguments(node), at=node))

        longest = max(lengths(bound).items(), key=lambda each: each[1], default=None)
        effect = f", so {longest[0]!r} can be {longest[1]:,} long" if longest else ""
        advice = "; choose another with --pass to-edge:max_length=N" if longest and max_length is None else ""
        context.note(f"bounded the size from {place} at {bound:,}{effect}{advice}")
        context.figures.setdefault("max_length", {}).update(lengths(bound))
    return with_new_sizes(editor.finish())


def _predicted_size(node: Node) -> Any:
    """Return the size that a node takes from a tensor's values, if it does."""
    example = nodes.example(node)
    if nodes.op(node) in ("item", "_local_scalar_dense") and isinstance(example, torch.SymInt):
        return example if example.node.expr.is_Symbol else None
    if nodes.op(node) == "repeat_interleave" and node.meta.get("unbacked_bindings"):
        return example.shape[nodes.arguments(node).get("dim") or 0]
    return None


def _observed(
    program: ExportedProgram, sizes: dict[Node, Any], context: PassContext
) -> dict[Node, tuple[int, float]]:
    """Run samples. Return the largest value of each size, and what it would be at the top of the inputs' ranges."""
    runnable, interface = context.program.succeeded_by(program), Interface.of(program)
    names, ports = interface.names(program), runnable.signature().inputs
    run, dims = runnable.session(Probe([names[node] for node in sizes])), interface.dims()
    largest = dict.fromkeys(sizes, (0, 0.0))
    for feeds in context.deciding or [case.sample.feeds for case in context.sampler.cases(runnable)]:
        given, values = sizes_in(feeds, ports), run(feeds)
        lengths = (name for name in given if name in interface.ranges and not dims.is_batch(name))
        growth = max(((interface.ranges[name][1] or 0) / max(given[name], 1) for name in lengths), default=1)
        for node, (example, estimate) in largest.items():
            value = values[names[node]]
            size = int(value.shape[nodes.arguments(node).get("dim") or 0] if nodes.is_tensor(node) else value)
            largest[node] = max(example, size), max(estimate, size * max(growth, 1))
    return largest


def _output_lengths(outputs: dict[str, Node], symbol: Any, value: int) -> dict[str, int]:
    """Return the length of each output that follows from this size alone, when the size has this value."""
    return {
        name: int(size.node.expr.xreplace({symbol: value}))
        for name, node in outputs.items()
        for size in getattr(nodes.example(node), "shape", ())
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols == {symbol}
    }


def _smallest_reaching(length: int, lengths: Any) -> int:
    return bisect_left(range(_LARGEST_BOUND), length, key=lambda value: max(lengths(value).values()))


def _item(size: Any, given: dict[str, Any]) -> Any:
    return size(given["self"])


def _repeated(size: Any, given: dict[str, Any]) -> torch.Tensor:
    """Write `repeat_interleave` as a lookup: each place takes the element whose run it falls into."""
    ends = given["repeats"].cumsum(0)
    indices = (torch.arange(size(given["repeats"].sum()))[:, None] >= ends).long().sum(1)
    if "self" not in given:
        return indices
    x = given["self"].flatten() if given["dim"] is None else given["self"]
    return x.index_select(given["dim"] or 0, indices)
