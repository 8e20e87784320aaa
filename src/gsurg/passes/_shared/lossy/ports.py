"""Host steps for inputs and outputs whose type a pass has changed."""

from gsurg.surgery.graph.ports import Signature
from gsurg.surgery.run.context import PassContext


def bridge_types(context: PassContext, after: Signature) -> None:
    """The host casts inputs to their new types, and outputs back to their old ones."""
    before = context.program.signature()
    for steps, sources, targets in (
        (context.bridge.before, before.inputs, after.inputs),
        (context.bridge.after, after.outputs, before.outputs),
    ):
        pairs = zip(sources, targets, strict=True)
        if types := {
            new.name: new.type
            for old, new in pairs
            if "unknown" not in (old.type, new.type) and old.type != new.type
        }:
            steps.append({"step": "cast", "types": types})
