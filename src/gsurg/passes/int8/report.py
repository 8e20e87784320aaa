"""Says what `int8` chose, and measures how much faster that is."""

from collections import Counter
from collections.abc import Collection

from gsurg.passes.int8.form import Form, Part
from gsurg.passes.int8.versions import Bits, Work
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.onnxruntime import OnnxRuntime
from gsurg.surgery.runtimes.timing.in_process import best_seconds
from gsurg.surgery.samples.sample import Gap

_SLOWER, _JITTER_SECONDS = 0.9, 5e-5
"""Two timings of the same model differ by up to a tenth, or by this much if they are very short."""
_LOUDER = Gap(
    "inputs louder than the given ones, which the integer layers clip", "calibrate on such inputs too"
)


def weights(
    context: PassContext, form: Form, bits: Bits, integer: Collection[Part], calibrated: int, samples: int
) -> None:
    count = len(form.matrices)
    widths = Counter(bits.get(matrix, 8) for matrix in form.matrices)
    if not form.stores_spared:
        widths = Counter([8] * len(integer) + [32] * (count - len(integer)))
    context.figures.update(
        form=form.name,
        matrices=count,
        at_4_bits=[matrix.name for matrix, width in bits.items() if width == 4],
        at_16_bits=[matrix.name for matrix, width in bits.items() if width == 16],
        calibrated_matrices=calibrated,
        calibration_samples=samples,
    )
    stored = ", ".join(f"{each:,} in {width} bits" for width, each in widths.most_common())
    method = f"; {calibrated:,} rounded by GPTQ on {samples:,} sample{'' if samples == 1 else 's'}"
    context.note(f"weights: {stored}{method if samples else ''}")


def arithmetic(
    context: PassContext, form: Form, work: Work, integer: Collection[Part], *, is_calibrated: bool
) -> None:
    context.figures["in_integers"] = [form.name_of(part) for part in integer]
    for part in work:
        if part not in integer:
            context.decline(form.name_of(part), "the budget needs it in float")
    if integer:
        share = sum(work[part] for part in integer) / sum(work.values())
        context.note(
            f"in integers: {len(integer):,} of {len(work):,} candidates, with {share:.0%} of their work"
        )
        if is_calibrated:
            context.bridge.gaps.append(_LOUDER)
    elif not form.stores_spared:
        context.note("nothing is quantized, since the budget leaves no room for integer arithmetic")
    elif not is_calibrated:
        context.note(
            "only the weights are quantized, since integer arithmetic needs real --inputs to calibrate on"
        )
    elif work:
        context.note("only the weights are quantized, since the budget leaves no room for integer arithmetic")
    elif form.name != "weights":
        context.note("only the weights are quantized, since no layer would be faster in integers")


def speed(context: PassContext, result: Program, feeds: Arrays, *, has_integers: bool) -> None:
    context.progress("measuring the speed", 0)
    runtime = OnnxRuntime(is_literal=False, threads=1)
    try:
        before, after = best_seconds(
            [each.session(runtime=runtime) for each in (context.program, result)], feeds
        )
    except RunError:
        return  # the check of the file says why
    context.figures["speedup"] = speedup = before / after
    if speedup < _SLOWER and after - before > _JITTER_SECONDS:
        advice = ". Try form=weights" if has_integers else ""
        context.note(
            f"WARNING: on one thread of this CPU it is slower, at {speedup:.2f} times the speed{advice}"
        )
    else:
        context.note(f"on one thread of this CPU it runs {speedup:.2f} times as fast as the stage before")
