"""Finds the operators that must stay float32 because their numbers do not fit half precision."""

from collections.abc import Mapping, Sequence

import numpy as np

from gsurg.passes._shared.floats.flow import HALF_MAX, HALF_TINY, MOVERS, Op, Value, values_of
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.piecewise import record
from gsurg.surgery.programs.program import Program

HEADROOM = 4
"""Other inputs than the samples may give values this many times larger, or smaller."""
_LIST_ELEMENTS = 16
"""A constant this short is taken for a list of settings, in which every element matters."""
_RECORDED_BYTES = 64 << 20
"""How much is recorded at once. Less would save memory, and load the model in more pieces."""


def fits(constant: Value) -> bool:
    """Check that a constant's largest element fits half precision. Its smallest may still round to zero."""
    size = constant.magnitudes
    return size is not None and (size.largest == 0 or HALF_TINY <= size.largest <= HALF_MAX)


def is_safe(peak: float) -> bool:
    return peak == 0 or HALF_TINY * HEADROOM <= peak <= HALF_MAX / HEADROOM


def peaks(program: Program, ops: Sequence[Op], samples: Sequence[Arrays]) -> dict[str, float]:
    """Measure the largest magnitude of each value that could go to half, but for those inside subgraphs."""
    found: dict[str, float] = {}
    watched = set()
    for value in values_of(ops):
        producer = value.producer
        # The transpose of a weight has that weight's peak, and need not be computed for every sample.
        size = producer.inputs[0].magnitudes if producer and producer.kind == "Transpose" else None
        if size is not None and not size.infinite:
            found[value.name] = size.largest
        elif (
            value.is_input or value.is_output or any(op and op.has_half for op in (producer, *value.readers))
        ):
            watched.add(value.name)
    names = [*samples[0], *(name for row in program.rows() for name in row.outputs)]
    try:
        for values in record(program, samples, [name for name in names if name in watched], _RECORDED_BYTES):
            while values:
                name, array = values.popitem()
                if isinstance(array, np.ndarray):
                    found[name] = float(np.fmax.reduce(np.abs(array), None, initial=found.get(name, 0)))
    except RunError:
        return {}  # the budget still finds what overflows
    return found


def reasons(ops: Sequence[Op], peaks: Mapping[str, float]) -> dict[Op, str]:
    """Give a reason for each such operator. `peaks` has each value's largest magnitude on the samples."""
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
