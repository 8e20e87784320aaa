"""Checks a widened model, which differs from its original by that one's own rounding."""

from gsurg.passes._shared.lossy.budget import audible, open_gauge, report_loss
from gsurg.surgery.errors import CheckError, RunError
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.onnxruntime import SHIPPED
from gsurg.surgery.verify.gauge import lowest
from gsurg.surgery.verify.metrics import EXACT_SNR
from gsurg.surgery.verify.tolerance import MARGIN

LEAST_SNR = 10.0
"""The least agreement that is accepted. A deep bfloat16 model may be little nearer than this to its exact values."""


def check(widened: Program, context: PassContext) -> None:
    if not context.verify or (gauge := open_gauge(context, None)) is None:
        return
    runs = gauge.excuse_decisions(widened)
    reading = gauge.read(runs)
    if min(audible(reading).values(), default=EXACT_SNR) >= LEAST_SNR:
        loss = report_loss(context, gauge, reading, (lowest(reading) or 0) - MARGIN)
        context.note(f"against the original in its own precision, the worst output is {loss}")
        return

    # Overflow in the original is a good reason to widen it, and a CPU runtime computes without that.
    try:
        run = context.program.session(runtime=SHIPPED)
        on_cpu = {sample: run(feeds) for sample, feeds in enumerate(gauge.feeds) if sample not in gauge.held}
    except RunError:
        on_cpu = {}
    against_cpu = gauge.read({sample: runs[sample] for sample in on_cpu}, on_cpu)
    agreement = audible(against_cpu)
    if not agreement or min(agreement.values()) < LEAST_SNR:
        raise CheckError(
            f"the widened model is under {LEAST_SNR:g} dB from the original, which may itself be lost in rounding. "
            "Give real --inputs, or pass --no-verify to widen it unchecked."
        )
    context.bridge.runtime, context.holds_decisions = SHIPPED, True
    context.budget(min(LEAST_SNR, lowest(against_cpu) or 0))
    context.note(
        "the original is broken in true half precision, so the result was checked against it as a CPU runs it: "
        f"{min(agreement.values()):.1f} dB"
    )
