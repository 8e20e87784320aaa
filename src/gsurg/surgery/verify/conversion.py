"""Judges a conversion to another level, where another runtime computes every value in its own way."""

from collections.abc import Sequence

import numpy as np

from gsurg.surgery.programs.program import Program
from gsurg.surgery.verify.floor import Run, measure_floor
from gsurg.surgery.verify.metrics import Comparison, worst
from gsurg.surgery.verify.verdict import Verdict

_FLOATS = ("float32", "float16", "bfloat16", "complex")
_LOSS_MARGIN = 6.0
# With no regions to check, a floor is the only evidence, and a deep one would excuse a wrong kernel.
_MOST_ULPS, _LOWEST_SNR = 4, 20.0


def within_loss(earlier: Sequence[Comparison], verdict: Verdict) -> bool:
    """Whether the result is about as near to the original as a lossy stage before it was."""
    was, now = worst(earlier), worst(verdict.original)
    if was is None or now is None or was.holds() or was.problem or now.snr < was.snr - _LOSS_MARGIN:
        return False
    verdict.notes.append(
        f"this runtime rounds low precision in its own way: {now.snr:.1f} dB against the original, "
        f"where the stage before had {was.snr:.1f} dB"
    )
    return True


def within_floor(before: Program, runs: Sequence[Run], verdict: Verdict) -> bool:
    """Whether rounding each value of the earlier stage moves its outputs as far."""
    values = [
        row.outputs[0] for row in before.rows() if row.types[0].startswith(_FLOATS) and row.op != "output"
    ]
    floor = measure_floor(before, dict.fromkeys(values, np.zeros(0, np.float32)), runs)
    is_near = all(each.snr >= _LOWEST_SNR for each in verdict.previous)
    is_explained = floor.reached and floor.ulps <= _MOST_ULPS and is_near
    if is_explained:
        verdict.floor_snr = floor.distance.snr
        verdict.notes.append(
            f"this model amplifies rounding: moving its values by {floor.ulps} ulp leaves its outputs at "
            f"{floor.distance.snr:.1f} dB. Accepted on that alone, since the runtime shows no inner values"
        )
    return is_explained
