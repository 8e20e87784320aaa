"""Rations the samples for one change, by their estimated time and memory."""

from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.cost import Cost, Shapes

_USUAL_RUNS, _FEWEST_RUNS = 16, 6
_FEWEST_SECONDS, MOST_SECONDS = 0.04, 2.0
"""A tiny model gets more than the usual runs, since they are free, and a large one fewer."""
_RESERVE_SECONDS = 4.0
"""For the sizes that the change itself names, and for the ends of a declared range."""
_LARGEST_VALUE = 1 << 22
"""In elements. A few such values are alive at once, so a check of a small model stays within 300 MB."""
_WEIGHT_BYTES_PER_ELEMENT = 16
"""A large model may have a value of a quarter of its own size."""


class Allowance:
    def __init__(self, program: Program, first: Shapes) -> None:
        """`first` has the shapes of the first sample, whose cost is the unit."""
        self.cost = Cost(program)
        self.usual = self.cost.at(first)
        seconds = min(max(_USUAL_RUNS * self.usual.seconds, _FEWEST_SECONDS), MOST_SECONDS)
        self.runs = max(int(seconds / self.usual.seconds), _FEWEST_RUNS)
        """How many runs of the first sample's size a change gets."""
        self.seconds = self.runs * self.usual.seconds
        """What is left."""
        self.refused = 0
        self._reserve = _RESERVE_SECONDS
        self._largest = max(
            _LARGEST_VALUE, program.size() // _WEIGHT_BYTES_PER_ELEMENT, 2 * self.usual.largest
        )

    def covers(self, shapes: Shapes, seconds: float) -> bool:
        """Tell whether a run at these shapes fits into memory and into this time."""
        estimate = self.cost.at(shapes)
        return estimate.seconds <= seconds and estimate.largest <= self._largest

    def pay(self, shapes: Shapes) -> bool:
        """Deduct one run, or return False if too little is left. The last run may overdraw by one usual run."""
        if self.seconds <= 0 or not self.covers(shapes, self.seconds + self.usual.seconds):
            self.refused += 1
            return False
        self.seconds -= self.cost.at(shapes).seconds
        return True

    def pay_from_reserve(self, shapes: Shapes) -> bool:
        if not self.covers(shapes, self._reserve):
            return False
        self._reserve -= self.cost.at(shapes).seconds
        return True
