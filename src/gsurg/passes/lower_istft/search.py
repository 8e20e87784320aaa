"""Finds the iSTFTs to lower. Unlike one that is stripped, such an iSTFT may have anything after it."""

import itertools
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from gsurg.passes._shared.istft_head.head import Head
from gsurg.passes._shared.istft_head.search import Search, allow_for_inexact
from gsurg.passes._shared.signal.flow import Flow, Group, Probed
from gsurg.passes._shared.spectral.synthesis import Synthesis
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext

_MOST_ENDS = 16


def find(context: PassContext, program: Program, view: Probed | None = None) -> tuple[list[Head], str]:
    """Heads that are linear from their sources to their output, and what came closest to being one."""
    search = Search(context, "arithmetic", lambda *where: itertools.islice(_ends(*where), _MOST_ENDS))
    heads = []
    for head in search.heads(program, view):
        if head.step["then"] != "wave" or not all(map(_is_linear, head.step["activations"].values())):
            context.decline(name_of(head.output), "it is an iSTFT, but no tensor holds its spectrum as it is")
        elif "magnitude" not in head.step["activations"]:
            heads.append(head)
    return heads, search.closest()


def tell(head: Head, synthesis: Synthesis, form: str, context: PassContext) -> None:
    name = name_of(head.output)
    context.changed("lower-istft", [name])
    context.note(f"lowered the iSTFT of {name!r}: {synthesis.describe(form, head.examples[0].itemsize)}")
    allow_for_inexact(head, context, "the lowered one")


def by_role(head: Head) -> list[int]:
    """The order of the spectrum's axes that makes it [batch, channels, frames]."""
    axes = head.step["layout"]["axes"]
    return sorted(range(len(axes)), key=lambda axis: ("batch", "channels", "frames").index(axes[axis]))


def result_layout(head: Head) -> tuple[list[int], list[int]]:
    """The sizes to put before the samples, with -1 for the batch, and then the order of the axes."""
    shape = head.step["result"]["shape"]
    order = list(range(len(shape) - 1))
    order.insert(shape.index("samples"), len(shape) - 1)
    return [-1 if size == "batch" else size for size in shape if size != "samples"], order


def _ends(flow: Flow, group: Group, output: ir.Value) -> Iterator[ir.Value]:
    """From the last: the values through which all of the signal passes, while it may still be linear."""
    between = flow.between(group, output)
    last_read = {value: index for index, node in enumerate(between) for value in flow.signal_inputs(node)}
    linear = set(flow.linear_part(group, between, lambda value: value not in flow.signal))
    ends: list[ir.Value] = []
    live: set[ir.Value] = set()
    for index, node in enumerate(between):
        if node not in linear:
            break
        live = {v for v in (*live, *node.outputs) if last_read.get(v, index + (v is output)) > index}
        if len(live) == 1 and index >= len(group) - 1:
            ends += live
    yield from reversed(ends)


def _is_linear(formula: Any) -> bool:
    is_negated = isinstance(formula, list) and formula[0] == "neg"
    return _is_linear(formula[1]) if is_negated else isinstance(formula, str) or formula == 0
