"""Calibration: chooses the samples for it, and records the activations that each matrix is multiplied with."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gsurg.passes._shared.quantization.gptq import Moments
from gsurg.passes._shared.quantization.matrix import Matrix, Results, Signal, Use
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.piecewise import PiecewiseRun, Sessions
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext

_HOLD_OUT_EVERY = 8
"""Holding out more would measure the loss better, and leave less to calibrate on."""


def split_samples(context: PassContext) -> tuple[list[Arrays], list[Arrays]]:
    """Split the user's samples into those to calibrate on and those that only measure the result."""
    samples = context.sampler.given_feeds(context.program)
    if len(samples) == 1:
        context.note("one sample serves to calibrate and to check, so the loss is understated; give several")
        return samples, []
    # Spread out, since a folder is often sorted by speaker or by source.
    held = set(range(len(samples) - 1, -1, -_HOLD_OUT_EVERY))
    return [each for i, each in enumerate(samples) if i not in held], [samples[i] for i in sorted(held)]


def record_moments(
    program: Program, matrices: Sequence[Matrix], samples: Sequence[Arrays], done: Results | None
) -> Iterator[tuple[Matrix, Moments]]:
    """Yield the statistics of each matrix's activations, layer by layer.

    The caller puts a matrix into `done` before it asks for the next. Each sample runs twice: with the original
    weights (`exact`), and with those in `done` (`drifted`), unless that is None. Matrices with a use that has no signal
    are left out.
    """
    # Matrices that read the same signals, as the three projections of attention do, share their statistics.
    groups: dict[frozenset[Signal], list[Matrix]] = {}
    for matrix in matrices:
        if all(use.signal for use in matrix.uses):
            groups.setdefault(frozenset(use.signal for use in matrix.uses if use.signal), []).append(matrix)
    place = {name: index for index, row in enumerate(program.rows()) for name in row.outputs}
    signals = sorted(set().union(*groups), key=lambda signal: (place.get(signal.name, -1), signal))
    operands = {use.operand: (matrix, use) for matrix in matrices for use in matrix.uses if use.signal}

    start = PiecewiseRun(program, {}, [signal.name for signal in signals])
    runs = [[start.fork(feeds) for _ in range(1 if done is None else 2)] for feeds in samples]
    sums: dict[frozenset[Signal], Moments] = {}
    seen: set[Signal] = set()
    for name, its in itertools.groupby(signals, lambda signal: signal.name):
        seen.update(forms := list(its))
        waiting = [group for group in groups if not group.isdisjoint(forms)]
        sums |= {group: Moments(groups[group][0].shape[1]) for group in waiting if group not in sums}
        # All samples run first, since the threads of BLAS go on spinning after each sum.
        for values in list(_advance(runs, name, operands, done or {})):
            for signal in forms:
                # The two runs cannot be lined up once a duration has moved, or the phase of a convolution's input.
                is_aligned = (
                    len(values) == 2 and values[0].shape == values[1].shape and not signal.window.taps
                )
                drifted = signal.as_rows(values[-1])
                exact = signal.as_rows(values[0]) if is_aligned else drifted
                for group in (group for group in waiting if signal in group):
                    sums[group].add(exact, drifted)
        for group in filter(seen.issuperset, waiting):
            moments = sums.pop(group)
            yield from ((matrix, moments) for matrix in groups[group])


def _advance(
    runs: Sequence[Sequence[PiecewiseRun]],
    name: str,
    operands: Mapping[str, tuple[Matrix, Use]],
    done: Results,
) -> Iterator[list[Any]]:
    """Run each sample as far as the value `name`, and yield that value exact and drifted."""
    original: Arrays = {}
    rounded: Arrays = {}
    for operand in operands.keys() & {each for row in runs[0][0].rows_for([name]) for each in row.inputs}:
        matrix, use = operands[operand]
        if matrix in done:
            original[operand], rounded[operand] = map(use.as_operand, (matrix.load(), done[matrix].restore()))
    sessions: Sessions = {}
    for pair in runs:
        yield [
            run.take([name], weights=weights, sessions=sessions)[name]
            for run, weights in zip(pair, (original, rounded), strict=False)
        ]
