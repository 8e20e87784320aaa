"""Drives two graphs whose inputs or outputs differ, so that they can be compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gsurg.host.steps import Steps, describe
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Session
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.verify.metrics import compare
from gsurg.surgery.verify.original import Original
from gsurg.surgery.verify.subject import Drive, RunResult, Subject


@dataclass(frozen=True, kw_only=True)
class Continued(Drive):
    then: Callable[[Arrays, Arrays], Arrays]
    """Computes the final outputs from the inputs and the graph's outputs."""

    def run(self, call: Session, inputs: Arrays) -> Arrays:
        return self.then(inputs, call(inputs))


def cut(whole: Program, part: Program, steps: Steps) -> tuple[Subject, Subject]:
    """Return the whole graph with the part's outputs as its own, and the part fed from inside the whole."""
    signature = part.signature()
    reference = Subject(whole, Drive(steps.before), outputs=[port.name for port in signature.outputs])
    outer = {port.name for port in whole.signature().inputs}
    inner = [port.name for port in signature.inputs if not port.optional and port.name not in outer]
    trace = reference.watching(inner)

    def feeds_of_part(inputs: Arrays) -> Arrays:
        known = steps.before(inputs) | (trace.run(Sample("", inputs)) if inner else {})
        return {port.name: known[port.name] for port in signature.inputs if port.name in known}

    return reference, Subject(part, Drive(feeds_of_part))


def fed_like(
    after: Program,
    before: Program,
    adapt: Callable[[Arrays], Arrays] | None,
    usual: Arrays,
    keeps_outputs: bool,
) -> Subject:
    """Return `before`, driven by the inputs of `after`.

    Without `adapt`, those are its own inputs or inner values, and `usual` fills any input that they leave out.
    """
    if adapt is not None:
        return Subject(before, Drive(adapt))
    outer, signature = {port.name for port in before.signature().inputs}, after.signature()
    return Subject(
        before,
        Drive(lambda inputs: usual | inputs),
        outputs=None if keeps_outputs else [port.name for port in signature.outputs],
        inner_inputs=[port.name for port in signature.inputs if not port.optional and port.name not in outer],
    )


def inner_truths(original: Original, part: Program, results: Sequence[RunResult]) -> list[Arrays] | None:
    """Compute in the original the outputs of a part that was cut from a later stage, if it has those values too."""
    program, signature = original.program, part.signature()
    outputs = [port.name for port in signature.outputs]
    outer = {port.name for port in program.signature().inputs}
    inner = [name for name in results[0].feeds if name not in outer]
    computed = {name for row in program.rows() for name in row.outputs}
    if (
        program.level != part.level
        or describe(original.steps)["before"]
        or not computed.issuperset(outputs + inner)
    ):
        return None
    subject = Subject(program, outputs=outputs)
    try:
        truths = [
            subject.run(replace(case.sample, injected={name: result.feeds[name] for name in inner}))
            for case, result in zip(original.cases, results, strict=True)
        ]
    except RunError:
        return None
    is_retyped = any(
        compare(name, "", each, results[0].raw[name]).mismatch == "kind" for name, each in truths[0].items()
    )
    return None if is_retyped else truths
