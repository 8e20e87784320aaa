"""Chooses the layers that are faster in integers, and the codes of their inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import numpy as np

from gsurg.passes._shared.quantization.matrix import Matrix
from gsurg.passes.int8.activations import Codes, input_codes, output_codes
from gsurg.passes.int8.form import Progress
from gsurg.passes.int8.ranges import Range, measure
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program

_FEWEST_OUTPUTS = 16
"""Integer kernels compute this many channels at once, and waste the rest."""
_LEAST_PRODUCTS_PER_ELEMENT = 32
"""With fewer products for each element that goes in or out, converting costs what the kernel saves."""
_LEAST_PRODUCTS = 1_000_000
"""A layer with fewer products in one call takes about as long as starting the operators that are added around it."""


@dataclass(eq=False)
class Layer:
    """A matrix, with the values on either side of all its uses."""

    matrix: Matrix
    inputs: tuple[str, ...]
    """The values whose range the input's codes must cover."""
    outputs: tuple[str, ...]
    """Empty if the kernel gives float."""
    axis: int
    """The axis of the channels."""
    input: Codes = field(init=False)
    output: Codes = field(init=False)


def may_be_faster(matrix: Matrix) -> bool:
    rows = matrix.shape[0]
    return rows >= _FEWEST_OUTPUTS and matrix.size >= _LEAST_PRODUCTS_PER_ELEMENT * (rows + matrix.channels)


def calibrate(
    program: Program,
    layers: Sequence[Layer],
    samples: Sequence[Arrays],
    progress: Progress,
    *,
    only_large: bool,
) -> dict[Layer, float]:
    """Give codes to the layers that have something to gain, and return those with their products in one run."""
    wanted = {(name, layer.axis) for layer in layers for name in (*layer.inputs, *layer.outputs)}
    ranges = measure(program, samples, wanted, progress)

    def seen(names: Sequence[str], axis: int) -> Range | None:
        is_known = all((name, axis) in ranges for name in names)
        found = reduce(or_, (ranges[name, axis] for name in names)) if is_known else None
        return found if found is not None and found.is_usable else None

    work: dict[Layer, float] = {}
    readers: dict[tuple[tuple[str, ...], int], list[Layer]] = {}
    for layer in layers:
        before, after = seen(layer.inputs, layer.axis), seen(layer.outputs or layer.inputs, layer.axis)
        if before is None or after is None:
            continue
        products = layer.matrix.size * after.count / len(samples)
        if not only_large or products >= _LEAST_PRODUCTS * len(layer.inputs):
            work[layer], layer.output = products, output_codes(after)
            readers.setdefault((layer.inputs, layer.axis), []).append(layer)

    # Layers that read the same value share its codes, so that it is converted once.
    for (names, axis), group in readers.items():
        kernels = [
            each.matrix.load().reshape(each.matrix.shape[0], -1, each.matrix.channels) for each in group
        ]
        taps = max(each.shape[1] for each in kernels)
        stacked = np.concatenate(
            [np.pad(each, [(0, 0), (0, taps - each.shape[1]), (0, 0)]) for each in kernels]
        )
        before = seen(names, axis)
        assert before is not None
        codes = input_codes(before, stacked) if stacked.any() else None
        for layer in group:
            if codes is None:
                del work[layer]
            else:
                layer.input = codes
    return work
