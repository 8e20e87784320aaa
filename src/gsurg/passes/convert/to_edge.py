"""`to-edge`: to ExecuTorch's edge dialect, ready for XNNPACK."""

import re

from torch.export import ExportedProgram

from gsurg.passes.convert.for_xnnpack import respell
from gsurg.passes.convert.mend import mend
from gsurg.passes.fold.aten import fold
from gsurg.surgery.errors import CheckError, brief
from gsurg.surgery.graph.aten import lower, nodes
from gsurg.surgery.graph.aten.retrace import with_ranges
from gsurg.surgery.run.context import PassContext

_MAX_GROWTH_MB = 256.0


def run(program: ExportedProgram, context: PassContext) -> ExportedProgram:
    mend(program)
    # XNNPACK takes no convolution whose weight is computed, as weight_norm leaves it.
    program, folded = fold(respell(program), context, _MAX_GROWTH_MB)
    if folded:
        context.note(f"folded {folded:,} constant node{'s' * (folded != 1)} first")
    try:
        ranges = context.sampler.full_ranges(context.program)
        if any(bounds != context.program.ranges()[name] for name, bounds in ranges.items()):
            program = with_ranges(program, ranges)
        return lower.to_edge(program)
    except MemoryError:
        raise
    except Exception as error:
        raise CheckError(explain(program, error)) from error


def explain(program: ExportedProgram, error: Exception) -> str:
    """ExecuTorch's errors name an operator at most."""
    text = str(error).partition("Original traceback")[0]
    named = set(re.findall(r"\w+(?:::|\.)(?=(\w+))", text))
    calls = nodes.calls(program.graph_module)
    culprit = next((node for node in calls if nodes.op(node).rpartition("::")[2] in named), None)
    where = f"It stopped at {nodes.locate(culprit)}\n" if culprit else ""
    return (
        f"ExecuTorch cannot lower the program: {brief(Exception(text))}.\n{where}"
        "Replace the operator with a pass of your own, or leave it out with `gsurg export --module` or --call."
    )
