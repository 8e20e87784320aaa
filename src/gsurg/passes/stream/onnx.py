"""The `stream` pass."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import onnx_ir as ir

from gsurg.host import live
from gsurg.host.pieces import takes_pieces
from gsurg.host.steps import describe
from gsurg.passes.stream import report
from gsurg.passes.stream.assemble import Assembly
from gsurg.passes.stream.plan import Plan, with_fixed_piece
from gsurg.passes.stream.study import study
from gsurg.passes.stream.values import Blocked
from gsurg.surgery.errors import CheckError, InputError
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.programs import streamed
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext

_DRIFTING_SNR = 60.0
"""Rounding a position to float32 costs about this much after 30,000 frames."""


def run(
    model: ir.Model, context: PassContext, *, axis: Sequence[str] | None, piece: int | None, force: bool
) -> ir.Model:
    if context.program.streaming():
        raise InputError("the model streams already. To change how, start from the offline model.")
    if piece is not None and piece < 1:
        raise InputError(f"stream: piece={piece} is no size. Give the number of frames in each piece.")
    ports = _ports(context.program)
    model, plan = study(context, axis or ())
    for node, reason in report.in_the_way(plan).items():
        context.decline(describe_node(node), reason)
    if not (plan.is_worthwhile or (force and plan.share)):
        raise CheckError(report.refusal(plan))

    if plan.walk.drifting:
        node = plan.walk.drifting[0]
        context.budget(_DRIFTING_SNR)
        context.note(
            f"offline, the {describe_node(node)} rounds its positions ever more coarsely as the clip goes on. "
            f"Pieces do not, so the two are held to {_DRIFTING_SNR:.0f} dB"
        )
    figures = report.figures(plan, context.sampler.sample_rate)
    record = Assembly(plan if piece is None else _fixed(plan, piece)).build()
    host = describe(context.steps) | {"stream": record["plan"]}
    for step, axes in zip(describe(context.steps)["after"], live.output_axes(host), strict=False):
        if axes.get(step.get("input", "")) is not None and not takes_pieces(step):
            raise CheckError(
                f"the host step {step['step']} scales the waveform by its own peak or mean, so nothing can be "
                "given before the end. Cut that off first, with extract."
            )
    record |= {"version": streamed.VERSION, "ports": ports, "figures": figures}
    model.metadata_props[streamed.KEY] = json.dumps(record, separators=(",", ":"))
    context.figures.update(figures)
    for line in report.notes(figures, host):
        context.note(line)
    return model


def _fixed(plan: Plan, piece: int) -> Plan:
    value, source = next(iter(plan.walk.sources.items()))
    stride = int(source.stride)
    if piece % stride:
        raise InputError(
            f"stream: piece={piece} is no multiple of the model's stride, which is {stride} frames of "
            f"{name_of(value)!r}. Give one that is, such as {max(round(piece / stride), 1) * stride}."
        )
    try:
        return with_fixed_piece(plan, piece // stride)
    except Blocked as reason:
        raise CheckError(f"with piece={piece} a node cannot stream: {reason}. Try a larger piece.") from None


def _ports(program: Program) -> dict[str, Any]:
    """Describe the offline interface, which the checks go on using."""
    signature, uses = program.signature(), program.input_uses()
    return {
        "inputs": [asdict(port) for port in signature.inputs],
        "outputs": [asdict(port) for port in signature.outputs],
        "uses": {name: asdict(use) | {"default": None} for name, use in uses.items()},
    }
