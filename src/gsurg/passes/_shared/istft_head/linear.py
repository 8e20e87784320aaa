"""Finds the iSTFTs to lower. Unlike one that is stripped, such an iSTFT may have anything after it."""

import itertools
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from gsurg.passes._shared.istft_head.head import Head
from gsurg.passes._shared.istft_head.search import HeadSearch, allow_for_inexact
from gsurg.passes._shared.signal.flow import GraphView, SignalFlow, Transform
from gsurg.passes._shared.spectral.synthesis import Synthesis
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext

_MOST_ENDS = 16  # each costs a round of probing, and the iSTFT ends within the last few linear nodes


def find(
    context: PassContext, program: Program, view: GraphView | None = None, *, is_asked: bool = True
) -> list[Head]:
    """Find the heads that are linear from their sources to their output. If `is_asked`, say why there is none."""
    search = HeadSearch(context, "arithmetic", lambda *where: itertools.islice(_ends(*where), _MOST_ENDS))
    found, heads = [], search.heads(program, view)
    search.decline_near_misses()
    for head in heads:
        name, activations = name_of(head.output), head.step["activations"]
        if head.step["then"] != "wave" or not all(map(_is_linear, activations.values())):
            context.decline(name, "it is an iSTFT, but no tensor holds its plain spectrum")
        elif "magnitude" not in activations:
            found.append(head)
    if is_asked and not found:
        context.note(f"found no iSTFT. {search.closest()}")
    return found


def lower(head: Head, form: str, context: PassContext) -> Synthesis:
    """Make the kernels that replace a head, and tell the user."""
    name, synthesis = name_of(head.output), Synthesis.of_step(head.step)
    context.changed("lower-istft", [name])
    context.note(f"lowered the iSTFT of {name!r}: {synthesis.describe(form, head.examples[0].itemsize)}")
    allow_for_inexact(head, context, "the lowered one")
    return synthesis


def spectrum_order(head: Head) -> list[int]:
    """Return the order of axes that makes the spectrum [batch, channels, frames]."""
    axes = head.step["layout"]["axes"]
    return sorted(range(len(axes)), key=lambda axis: ("batch", "channels", "frames").index(axes[axis]))


def result_layout(head: Head) -> tuple[list[int], list[int]]:
    """Return the sizes to reshape the waveform's batch to, and the order of axes that then gives the old output."""
    shape = head.step["result"]["shape"]
    order = list(range(len(shape) - 1))
    order.insert(shape.index("samples"), len(shape) - 1)
    return [-1 if size == "batch" else size for size in shape if size != "samples"], order


def _ends(flow: SignalFlow, transform: Transform, output: ir.Value) -> Iterator[ir.Value]:
    """Yield, last first, the values through which all of the signal passes while it may still be linear."""
    between = flow.between(transform, output)
    last_read = {value: index for index, node in enumerate(between) for value in flow.signal_inputs(node)}
    linear = set(flow.linear_part(transform, between, lambda value: value not in flow.signal))
    ends: list[ir.Value] = []
    live: set[ir.Value] = set()
    for index, node in enumerate(between):
        if node not in linear:
            break
        live = {v for v in (*live, *node.outputs) if last_read.get(v, index + (v is output)) > index}
        if len(live) == 1 and index >= len(transform) - 1:
            ends += live
    yield from reversed(ends)


def _is_linear(formula: Any) -> bool:
    is_negated = isinstance(formula, list) and formula[0] == "neg"
    return _is_linear(formula[1]) if is_negated else isinstance(formula, str) or formula == 0
