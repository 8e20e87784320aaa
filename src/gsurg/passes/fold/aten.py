"""`fold` on an exported program, at the ATen or the edge level."""

from torch.export import ExportedProgram

from gsurg.passes._shared.aten_folding import fold
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext, *, max_growth_mb: float) -> ExportedProgram:
    program, folded = fold(program, context, max_growth_mb)
    if folded:
        context.note(f"folded {folded:,} {'node' if folded == 1 else 'nodes'}")
    return program
