"""`to-edge` on a torch program."""

from torch.export import ExportedProgram

from gsurg.passes._shared.aten_folding import fold
from gsurg.passes._shared.workarounds import rewritten
from gsurg.passes.to_edge.masks import without_selections
from gsurg.passes.to_edge.predicted import with_bounds
from gsurg.passes.to_edge.workarounds import rule_for
from gsurg.surgery.graph.aten import lower
from gsurg.surgery.graph.aten.rebuild import prepare_for_decomposition
from gsurg.surgery.graph.aten.reexport import with_ranges
from gsurg.surgery.run.context import PassContext

# Generous, since a layer whose weight stays computed runs outside XNNPACK. The limit only prevents a huge file.
_MAX_GROWTH_MB = 256.0


def run(program: ExportedProgram, context: PassContext, *, max_length: int | None) -> ExportedProgram:
    prepare_for_decomposition(program)
    with lower.explaining_failures(program):
        ranges = context.sampler.full_ranges(context.program)
        if any(bounds != context.program.ranges()[name] for name, bounds in ranges.items()):
            program = with_ranges(program, ranges)
        program = with_bounds(without_selections(program), context, max_length)
        # XNNPACK takes no convolution whose weight is computed, as weight_norm leaves it.
        program, folded = fold(rewritten(program, rule_for), context, _MAX_GROWTH_MB)
        if folded:
            context.note(f"folded {folded:,} constant node{'' if folded == 1 else 's'} first")
        return lower.to_edge(program)
