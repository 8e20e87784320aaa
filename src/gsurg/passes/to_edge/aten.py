"""`to-edge`: to ExecuTorch's edge dialect, ready for XNNPACK."""

from torch.export import ExportedProgram

from gsurg.passes._shared.aten_folding import fold
from gsurg.passes.to_edge.workarounds import respell
from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.aten import lower
from gsurg.surgery.graph.aten.lower import explain
from gsurg.surgery.graph.aten.rebuild import mend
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
