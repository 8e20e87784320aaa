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
    count, ports = len(splitter.rewritten), ", ".join(map(repr, splitter.ports))
    context.note(f"rewrote {count:,} complex operator{'' if count == 1 else 's'}")
    if ports:
        context.note(f"{ports}: real and imaginary parts lie on a last axis of 2")
    return program
