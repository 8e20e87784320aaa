"""Builds the model with any choice of bits and of integer parts, and finds out where a loss does most harm."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TypeVar

from gsurg.passes._shared.lossy.budget import Budget
from gsurg.passes._shared.lossy.search import SensitivitySearch
from gsurg.passes._shared.quantization.matrix import Matrix
from gsurg.passes.int8.form import Form, Part
from gsurg.passes.int8.weights import Weights
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Runs

_T = TypeVar("_T")
Bits = Mapping[Matrix, int]
"""The matrices that have another width than 8."""
Work = Mapping[Part, float]
"""The parts that may compute in integers, each with the work that this speeds up."""


class Versions:
    def __init__(self, form: Form, weights: Weights, work: Work, context: PassContext) -> None:
        self.matrices, self._form, self._weights, self._work = form.matrices, form, weights, work
        self._context = context

    def build(self, bits: Bits, integer: Collection[Part] = ()) -> Program:
        widths = {matrix: bits.get(matrix, 8) for matrix in self.matrices}
        rounded = {
            matrix: self._weights.rounded[width][matrix] for matrix, width in widths.items() if width != 16
        }
        return self._form.version(rounded, dict.fromkeys(integer))

    def size(self, bits: Bits) -> int:
        """Bound the size before the integer parts are chosen: the larger of the sizes with none and with all."""
        return max(self.build(bits, integer).size() for integer in ((), self._work))

    def search(
        self,
        text: str,
        groups: Sequence[Sequence[_T]],
        with_loss_in: Callable[[Collection[_T]], Program],
        cost: Callable[[_T], float],
        budget: Budget,
        base: Runs,
    ) -> SensitivitySearch[_T]:
        """Start a search by what a loss adds to `base`, on one sample. `text` shows beside the progress bar."""
        harm, context = budget.harm_beyond(base, most_samples=1), self._context
        progress = partial(context.progress, text)
        return SensitivitySearch(
            groups, lambda some: harm(with_loss_in(some)), cost, context.program.size(), progress
        )
