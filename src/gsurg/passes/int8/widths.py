"""Chooses the matrices that drop to 4 bits for a size, and those that keep 16 for a budget."""

from collections.abc import Collection, Iterable

from gsurg.passes._shared.lossy.budget import Budget
from gsurg.passes._shared.lossy.search import SensitivitySearch
from gsurg.passes._shared.quantization.matrix import Matrix
from gsurg.passes.int8.versions import Bits, Versions
from gsurg.passes.int8.weights import scheme_for
from gsurg.surgery.programs.program import Program
from gsurg.surgery.verify.gauge import Runs

_SPARE_BYTES_PER_WEIGHT, _SPARE_BYTES = 0.04, 80_000
"""What the default budget may spend on 16-bit matrices: for each weight, or in all if a small model misses it."""


def narrow(versions: Versions, limit: float, goal: Budget, floor: Runs) -> Bits:
    """Drop the least sensitive matrices to 4 bits, until the model has `limit` bytes. It must fit if all do."""
    matrices = versions.matrices

    def saving(matrix: Matrix) -> int:
        return matrix.packed_bytes(scheme_for(matrix, 8)) - matrix.packed_bytes(scheme_for(matrix, 4))

    def all_but(spared: Collection[Matrix]) -> Bits:
        return {matrix: 4 for matrix in matrices if matrix not in spared}

    # Small matrices are as sensitive as large ones, and save little, so they are weighed apart.
    small = sum(matrix.size for matrix in matrices) / len(matrices) / 2
    groups = [[matrix for matrix in matrices if (matrix.size > small) == side] for side in (True, False)]
    search = versions.search(
        "choosing 4-bit weights",
        groups,
        lambda some: versions.build(dict.fromkeys(some, 4)),
        saving,
        goal,
        floor,
    )
    spared = search.within(limit - versions.size(all_but(())))
    while spared and versions.size(all_but(spared)) > limit:
        spared.pop()
    return all_but(spared)


def widen_until(versions: Versions, budget: Budget) -> Bits:
    """Keep the most sensitive matrices in 16 bits, until the budget holds."""
    search = _search_wide(versions, budget)
    return dict.fromkeys(search.until(lambda some: budget.holds(versions.build(dict.fromkeys(some, 16)))), 16)


def widen_a_few(versions: Versions, goal: Budget, room: float) -> Bits:
    """Keep in 16 bits those that the goal needs, as far as a small allowance and `room` bytes go."""
    search = _search_wide(versions, goal)
    needed = search.until(lambda _: True)
    affordable = search.within(min(room, max(_allowance(versions, {}), _SPARE_BYTES)))
    return {matrix: 16 for matrix in affordable if matrix in needed}


def widen_smallest(versions: Versions, bits: Bits, matrices: Iterable[Matrix], room: float) -> Bits:
    """Spend what is left of the allowance on these matrices, which are known to be sensitive."""
    widened, room = dict(bits), min(room, _allowance(versions, bits))
    for matrix in sorted(matrices, key=lambda matrix: matrix.size):
        if matrix not in bits and (room := room - matrix.size) >= 0:
            widened[matrix] = 16
    return widened


def _search_wide(versions: Versions, goal: Budget) -> SensitivitySearch[Matrix]:
    def rounding_only(some: Collection[Matrix]) -> Program:
        return versions.build({matrix: 16 for matrix in versions.matrices if matrix not in some})

    return versions.search(
        "choosing 16-bit weights",
        [versions.matrices],
        rounding_only,
        lambda each: each.size,
        goal,
        goal.gauge.truth,
    )


def _allowance(versions: Versions, bits: Bits) -> float:
    spent = sum(matrix.size for matrix, width in bits.items() if width == 16)
    return _SPARE_BYTES_PER_WEIGHT * sum(matrix.size for matrix in versions.matrices) - spent
