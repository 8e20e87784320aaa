"""Runs one pass, and checks all of its contract that needs no samples."""

from collections.abc import Callable

from gsurg.host import schema
from gsurg.host.kinds import KINDS
from gsurg.host.steps import Step
from gsurg.surgery.errors import Crash, Error, brief
from gsurg.surgery.graph import lineage
from gsurg.surgery.graph.ports import Signature
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.run.protocol import Call, Promise
from gsurg.surgery.run.report import Stage
from gsurg.surgery.verify.verdict import BrokenPromise


def run_pass(
    call: Call, context: PassContext, stage: Stage, input_is_valid: Callable[[], bool], *, in_place: bool
) -> Program:
    """Run the pass, fill in `stage` and return the next program. With `in_place`, the input is changed, not copied."""
    before = context.program
    function = call.implementation(before.level)
    rows, outline = before.rows(), _outline(before)
    model = before.model if in_place else before.copy_model()
    try:
        returned = function(model, context, **call.options)
        after = before.succeeded_by(model if returned is None else returned)
        stage.rows, stage.level = after.rows(), after.level
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Crash(f"it crashed: {type(error).__name__}: {brief(error)}. --debug shows where.") from error
    finally:
        stage.notes, stage.declined, stage.figures = context.notes, context.declined, context.figures

    stage.changes = lineage.derive(rows, stage.rows, context.rules)
    # A model that the checker already disliked may still run, and is not the pass's fault.
    if (defect := after.defect()) and input_is_valid():
        raise BrokenPromise(f"the result is not a valid model: {defect}.")
    for step in (*context.bridge.before, *context.bridge.after):
        _check_step(step, call.declaration.promise)
    if not (context.bridge.before or context.bridge.after or context.bridge.adapt or context.bridge.then):
        if call.declaration.promise == "interface":
            context.bridge.cut = _names(outline[0]) != _names(after.signature())
        else:
            _check_interface(outline[0], after.signature())
    stage.nodes, stage.bytes = after.node_count(), after.size()
    stage.notes += [f"repaired: {line}" for line in after.repairs]
    stage.status = "changed" if stage.changes or _outline(after) != outline else "unchanged"
    return after


def _outline(program: Program) -> tuple[Signature, object, object]:
    return program.signature(), program.header(), program.metadata()


def _names(signature: Signature) -> list[list[str]]:
    return [[port.name for port in side] for side in (signature.inputs, signature.outputs)]


def _check_step(step: Step, promise: Promise) -> None:
    """Refuse a host step that `host.load` would refuse to read back."""
    name = step["step"]
    if promise == "same":
        raise BrokenPromise(f'it recorded the host step {name!r}. Such a pass declares promise="interface".')
    if name not in KINDS:
        raise BrokenPromise(f"it recorded the host step {name!r}, which host/kinds.py does not declare.")
    if place := schema.mismatch(KINDS[name].fields, step) or next(schema.non_finite(step), None):
        raise BrokenPromise(f"its {name!r} step has a missing, mistyped or non-finite {place[1:]!r}.")


def _check_interface(before: Signature, after: Signature) -> None:
    for side, old, new in (
        ("inputs", before.inputs, after.inputs),
        ("outputs", before.outputs, after.outputs),
    ):
        if [port.name for port in old] != [port.name for port in new]:
            raise BrokenPromise(
                f"the {side} were {[p.name for p in old]} and are now {[p.name for p in new]}. "
                'A pass that means to cut the graph declares promise="interface".'
            )
        for was, now in zip(old, new, strict=True):
            if was.type not in (now.type, "unknown") or (side == "inputs" and was.shape != now.shape):
                raise BrokenPromise(f"{was.name!r} was {was} and is now {now}.")
