"""How far a result may be from its reference."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from gsurg.surgery.verify.hearing import NO_LIMITS, Heard
from gsurg.surgery.verify.metrics import Comparison

MARGIN = 12.0
"""Two draws of the same kind of error, on one sample or on two like it, differ by up to about this many dB."""
RUNTIME_MARGIN = 6.0
"""What another runtime may add to a loss by rounding low precision in its own way: as much error again."""


@dataclass(frozen=True)
class Tolerance:
    """By default, rounding."""

    min_snr: float | None = None
    """An SNR that is accepted although it is more than rounding."""
    is_loss: bool = False
    """Whether that is a budget, which only real or typical samples are fit to judge."""
    holds_decisions: bool = False
    """Whether a loss may tip a duration or an index, and is then measured with the reference's."""
    heard: Heard = NO_LIMITS
    """Limits on the listener's figures."""

    @classmethod
    def loss(cls, min_snr: float | None, *, holds_decisions: bool = False) -> "Tolerance":
        return cls(min_snr, min_snr is not None, holds_decisions)

    def admits(self, comparisons: Iterable[Comparison]) -> bool:
        return not self.exceeded_by(comparisons)

    def exceeded_by(self, comparisons: Iterable[Comparison]) -> list[Comparison]:
        return [each for each in comparisons if not each.holds(self.min_snr)]

    def plus(self, other: "Tolerance") -> "Tolerance":
        """Add the losses of two stages. At worst their errors line up, so their amplitudes add."""
        budgets = [each.min_snr for each in (self, other) if each.is_loss and each.min_snr is not None]
        if len(budgets) < 2:
            return Tolerance.loss(min(budgets, default=None))
        return Tolerance.loss(min(budgets) - 20 * math.log10(1 + 10 ** (-abs(budgets[0] - budgets[1]) / 20)))


ROUNDING = Tolerance()
CAPTURE = Tolerance(min_snr=60.0)
"""For a captured graph against eager torch. Another runtime rounds more, but a frozen branch is far below this."""
