"""Guesses how the sizes of a model's inputs must relate, from the nodes that need them to match."""

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.engine import Analysis
from gsurg.surgery.graph.onnx.analysis.sizes import (
    Size,
    Unknown,
    at_least,
    lone_unknown,
    offset_of,
    solve,
    spell,
    substitute,
)


def needed_shapes(model: ir.Model) -> dict[ir.Value, tuple[int | str, ...]]:
    """Guess the shapes of inputs whose sizes follow from those of others, with `""` for each free size.

    Sizes that broadcast are taken to be equal, so this is a guess, to be tried by running the model.
    """
    inputs = [value for value in model.graph.inputs if value.shape is not None]
    lengths = {
        dim.value or (value, axis)
        for value in inputs
        for axis, dim in enumerate(value.shape or ())
        if axis and not isinstance(dim, int)
    }
    if len(lengths) < 2:
        return {}

    known = Analysis.of(model)
    free = [found for value in inputs for size in known.shape(value) or () if (found := lone_unknown(size))]
    solved: dict[Unknown, Size] = {}
    for first, second in known.matched_sizes:
        difference = substitute(first - second, solved)
        for each in dict.fromkeys(reversed(free)):
            size = solve(difference, each)
            if size is not None and at_least(size - offset_of(size), 0) and spell(size):
                solved = {other: substitute(old, {each: size}) for other, old in solved.items()}
                solved[each] = size
                break

    def spelled(size: Size) -> int | str:
        found = solved.get(each) if (each := lone_unknown(size)) else None
        return "" if found is None else found if isinstance(found, int) else spell(found) or ""

    return {value: tuple(map(spelled, known.shape(value) or ())) for value in inputs} if solved else {}
