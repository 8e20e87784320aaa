"""`to-edge` on a torch program."""

from torch.export import ExportedProgram

from gsurg.passes._shared.aten_folding import fold
from gsurg.passes.to_edge.workarounds import apply_workarounds
from gsurg.surgery.graph.aten import lower
from gsurg.surgery.graph.aten.rebuild import prepare_for_decomposition
from gsurg.surgery.graph.aten.reexport import with_ranges
from gsurg.surgery.run.context import PassContext

# Generous, since a layer whose weight stays computed runs outside XNNPACK. The limit only prevents a huge file.
_MAX_GROWTH_MB = 256.0


def run(program: ExportedProgram, context: PassContext) -> ExportedProgram:
    prepare_for_decomposition(program)
    # XNNPACK takes no convolution whose weight is computed, as weight_norm leaves it.
    program, folded = fold(apply_workarounds(program), context, _MAX_GROWTH_MB)
    if folded:
        context.note(f"folded {folded:,} constant node{'' if folded == 1 else 's'} first")
    with lower.explaining_failures(program):
        ranges = context.sampler.full_ranges(context.program)
        if any(bounds != context.program.ranges()[name] for name, bounds in ranges.items()):
            program = with_ranges(program, ranges)
        return lower.to_edge(program)
