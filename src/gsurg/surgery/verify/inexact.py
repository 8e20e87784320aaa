"""Finds the values of a model that can carry rounding error, and so may be nudged to measure its floor."""

from collections.abc import Sequence

from gsurg.surgery.graph import flow
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.values import CONTENT_ELEMENTS, Values
from gsurg.surgery.programs.program import Program

_MAXIMA_AND_MINIMA = frozenset(
    {"reducemax", "reducemin", "amax", "amin", "maxpool", "max_pool1d", "max_pool2d"}
)
_KEEP_WHOLE = (
    {"add", "sub", "rsub", "mul", "neg", "abs", "where", "cumsum", "reducesum", "sum", "matmul", "bmm"}
    | {"pad", "constant_pad_nd", "trilu", "tril", "triu", "onehot", "range", "arange"}
    | (flow.MOVES | flow.CASTS | flow.CLIPS | flow.LOOKUPS | _MAXIMA_AND_MINIMA)
)
"""The operators that make whole numbers of whole numbers."""
_EQUALITIES = frozenset({"equal", "eq", "ne", "nonzero", "logical_not"})
_LARGEST_NUDGED_WEIGHT = 1 << 22
"""Nudging a value takes a copy of it. The results of a larger computed weight are nudged anyway."""
NUDGED_TYPES = ("float16", "bfloat16", "float32", "float64")


def inexact_values(program: Program) -> set[str]:
    """Find the floats that can carry rounding error.

    Masks, counts and arithmetic on sizes are exact. Nudging them would tip a later Floor, and excuse any fault there.
    """
    rows, values, uses = program.rows(), program.values(), program.input_uses()
    inputs = [port.name for port in program.signature().inputs]
    from_inputs = flow.descendants(rows, inputs)
    fractional = {
        n
        for n in inputs
        if values[n].is_float and "mask" not in n.lower() and not (n in uses and uses[n].is_length)
    }

    def is_fractional(name: str) -> bool:
        content = values[name].content
        is_constant = name in row.constants and values[name].is_float
        return name in fractional or (
            is_constant and not (content and all(isinstance(n, float) and n % 1 == 0 for n in content))
        )

    def is_signal(name: str) -> bool:
        """A few numbers that follow from no input's elements are arithmetic on sizes."""
        count = values[name].count
        is_many = name in from_inputs or count is None or count > CONTENT_ELEMENTS
        return is_many and values[name].type in NUDGED_TYPES

    for row in rows:
        is_whole = flow.kind(row) in (flow.ROUNDINGS - {"topk"}) | flow.FILLS or (
            flow.kind(row) in _KEEP_WHOLE
            and not any(map(is_fractional, row.inputs))
            and all(not isinstance(each, float) or each % 1 == 0 for each in row.attributes.values())
        )
        if not is_whole:
            fractional.update(filter(is_signal, row.outputs))
    too_large = {
        name for name in fractional - from_inputs if (values[name].count or 0) > _LARGEST_NUDGED_WEIGHT
    }
    return fractional - too_large - _tested_for_equality(rows, values, from_inputs)


def _tested_for_equality(rows: Sequence[Row], values: Values, from_inputs: set[str]) -> set[str]:
    """Find the floats that a model counts on being exact: a stored mask in `bool(1 - mask)`, or m in `x == max(x)`."""
    tested, exact = set[str](), set[str]()
    for row in reversed(rows):
        kind, is_tested = flow.kind(row), not tested.isdisjoint(row.outputs)
        if is_tested:
            exact.update(
                name for name in row.outputs if kind in _MAXIMA_AND_MINIMA or name not in from_inputs
            )
        is_test = kind in _EQUALITIES or (kind in flow.CASTS and values[row.outputs[0]].type == "bool")
        if is_test or (is_tested and kind in _KEEP_WHOLE - _MAXIMA_AND_MINIMA):
            tested.update(name for name in row.inputs if values[name].is_float)
    return exact
