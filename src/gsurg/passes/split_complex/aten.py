"""`split-complex` on a torch program."""

from torch.export import ExportedProgram

from gsurg.passes._shared.complex_numbers.splitter import Splitter
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext) -> ExportedProgram:
    if not context.program.is_complex():
        return program
    splitter = Splitter(program)
    program = splitter.split()
    context.changed("split-complex", splitter.rewritten)
    context.note(
        f"rewrote {len(splitter.rewritten):,} complex operator{'s' * (len(splitter.rewritten) != 1)}"
    )
    if splitter.ports:
        context.note(
            f"{', '.join(map(repr, splitter.ports))}: real and imaginary parts lie on a last axis of 2"
        )
    return program
