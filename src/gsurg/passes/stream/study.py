"""Finds a model's time axis, and plans how it streams along that."""

import itertools
from collections.abc import Sequence
from fractions import Fraction

import onnx_ir as ir

from gsurg.host.steps import Steps, describe, renames
from gsurg.passes._shared import cleanup
from gsurg.passes._shared.convolutions import winograd
from gsurg.passes._shared.istft_head.lowering import lower_all
from gsurg.passes.stream.examples import observe
from gsurg.passes.stream.plan import Plan, make_plan
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.onnx import graphs, opsets
from gsurg.surgery.graph.onnx.rewrite import RuleSet, rewrite
from gsurg.surgery.run.context import Context, PassContext
from gsurg.surgery.samples.family import Family

_FIRST_OPSET = 13
"""The first in which sizes are operands, and Softmax works on one axis."""
_OVERLAP_ADDS = ("ScatterND", "ScatterElements", "Loop")
"""Some exporters write an iSTFT's overlap-add with these."""


def study(context: PassContext, axes: Sequence[str]) -> tuple[ir.Model, Plan]:
    """Return a cleaned copy of the pass's input, and the plan for its graph."""
    family = context.sampler.family(context.program, context.deciding)
    model, plan = _best_plan(context.program.copy_model(), context, family, axes)
    suspects = [node for node in plan.blocked if graphs.op(node) in _OVERLAP_ADDS]
    if any(graphs.attribute(node, "reduction") == "add" or not plan.is_worthwhile for node in suspects):
        lowered = graphs.inline_functions(context.program.copy_model())
        if lower_all(_at_usable_opset(lowered), context, "polyphase", is_asked=False):
            return _best_plan(lowered, context, family, axes)
    return model, plan


def _best_plan(
    model: ir.Model, context: PassContext, family: Family, axes: Sequence[str]
) -> tuple[ir.Model, Plan]:
    model = _at_usable_opset(graphs.inline_functions(model))
    # Winograd's tiles would make every piece a multiple of their size.
    rewrite(model, RuleSet(winograd.UNDO, cleanup.RULES), Context(), max_growth_mb=0, merge=True)
    plans, (linked, strides) = [], _linked_by_host(context.steps)
    try:
        for examples in observe(context.program.succeeded_by(model), family, axes or linked):
            plans.append(plan := make_plan(model.graph, examples, strides))
            # A dimension along which nothing is remembered may be a batch, so the next one is tried too.
            if (plan.has_memory and not plan.blocked) or plans[0].blocked:
                return model, plan
    except RunError as error:
        raise InputError(f"stream has to run the model, and {error}.") from error
    return model, plans[0]


def _linked_by_host(steps: Steps) -> tuple[list[str], dict[str, Fraction]]:
    """Find the time axes and strides of a graph that takes a host's features, and the audio too for its length."""
    before = describe(steps)["before"]
    names = renames(before)
    for kept, framing in itertools.product(before, before):
        if kept.get("keep_input") and "hop_length" in framing:
            audio, features = (str(names.get(name, name)) for name in (kept["input"], framing["output"]))
            axes = [f"{features}[{framing['axes'].index('frames')}]", f"{audio}[{kept.get('time_axis', -1)}]"]
            return axes, {features: Fraction(1), audio: Fraction(framing["hop_length"])}
    return [], {}


def _at_usable_opset(model: ir.Model) -> ir.Model:
    return opsets.convert(model, _FIRST_OPSET) if model.opset_imports.get("", 0) < _FIRST_OPSET else model
