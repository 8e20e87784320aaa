"""What stays float32 because its numbers do not fit into half precision."""

from collections.abc import Mapping, Sequence

from gsurg.passes.fp16.flow import HALF_MAX, HALF_TINY, MOVERS, Op, Value

HEADROOM = 4
"""Other inputs than the samples may give values this many times larger, or smaller."""
_LIST_ELEMENTS = 16


def fits(constant: Value) -> bool:
    """Whether a constant survives as a whole. Its least elements may still round to zero."""
    size = constant.magnitudes
    return size is not None and (size.largest == 0 or HALF_TINY <= size.largest <= HALF_MAX)


def is_safe(peak: float) -> bool:
    return peak == 0 or HALF_TINY * HEADROOM <= peak <= HALF_MAX / HEADROOM


def reasons(ops: Sequence[Op], peaks: Mapping[str, float]) -> dict[Op, str]:
    """`peaks` has the largest magnitude that each value took on any sample."""
    found = {}
    for op in ops:
        if reason := constant_problem(op) or _peak_problem(op, peaks):
            found[op] = reason
    return found


def constant_problem(op: Op) -> str | None:
    for index, value in enumerate(op.inputs):
        constant = value.source()
        if (size := constant.magnitudes) is None:
            continue
        if size.largest > HALF_MAX:
            return "it reads a constant that is too large for half precision"
        if op.is_product and index > 1:
            continue  # a bias that vanishes does no harm
        is_divisor = (op.kind, index) in (("Div", 1), ("BatchNormalization", 4))
        each_counts = is_divisor or (constant.size <= _LIST_ELEMENTS and not op.is_product)
        if size.smallest < HALF_TINY if each_counts else not fits(constant):
            return "it reads a constant that is too small for half precision"
    return None


def _peak_problem(op: Op, peaks: Mapping[str, float]) -> str | None:
    seen = [peaks[value.name] for value in (*op.inputs, *op.outputs) if value.name in peaks]
    if any(peak > HALF_MAX / HEADROOM for peak in seen):
        return "its values come too near the largest half-precision number"
    if op.kind not in MOVERS and any(0 < peak < HALF_TINY * HEADROOM for peak in seen):
        return "its values come too near the smallest half-precision number"
    return None
