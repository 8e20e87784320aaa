"""Adds host steps for the inputs and outputs whose type a pass has changed."""

from gsurg.surgery.graph.ports import Signature
from gsurg.surgery.run.context import PassContext


def bridge_types(context: PassContext, after: Signature) -> None:
    """Have the host cast inputs to their new types, and outputs back to their old ones."""
    before = context.program.signature()
    for steps, sources, targets in (
        (context.bridge.before, before.inputs, after.inputs),
        (context.bridge.after, after.outputs, before.outputs),
    ):
        changed = [(old, new) for old, new in zip(sources, targets, strict=True) if old.type != new.type]
        if types := {new.name: new.type for old, new in changed if "unknown" not in (old.type, new.type)}:
            steps.append({"step": "cast", "types": types})
