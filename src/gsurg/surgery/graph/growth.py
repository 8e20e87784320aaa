"""Limits how much larger constant folding may make a model, at every level."""

from collections.abc import Callable
from typing import TypeVar

Plan = TypeVar("Plan")

ALLOWANCE_BYTES = 64_000
"""Growth that needs no `max_growth_mb`: enough for a model's windows and index tables, and little beside weights."""


class Growth:
    """What one run may still add to the file: the user's budget, and the allowance for small results."""

    def __init__(self, max_growth_mb: float) -> None:
        self._budget, self._allowance = max_growth_mb * 1e6, ALLOWANCE_BYTES
        self._small_results_are_free = True

    def plan(self, choose: Callable[[], Plan]) -> Plan:
        """Call `choose`, which asks `objection` about each fold, and again if it overdraws the allowance.

        The allowance covers all the small results or none. If it covered as many as fit, each further run
        of the pass would add as much again.
        """
        before = self._budget, self._allowance
        chosen = choose()
        if self._allowance >= 0:
            return chosen
        (self._budget, self._allowance), self._small_results_are_free = before, False
        return choose()

    def objection(self, size: int, freed: int) -> str | None:
        """Pay for a result of `size` bytes that makes `freed` bytes needless, or say why it cannot be paid for."""
        added, is_small = size - freed, size < ALLOWANCE_BYTES
        if added <= 0:
            return None
        if is_small and self._small_results_are_free:
            self._allowance -= added
        elif added <= self._budget:
            self._budget -= added
        elif is_small:
            return f"the small folds would add over {ALLOWANCE_BYTES // 1000} kB in all; max_growth_mb allows more"
        else:
            return f"folding it would add {added / 1e6:.2f} MB, which is over max_growth_mb"
        return None

    def spend_allowance(self, added: int) -> bool:
        """Pay for one small copy out of the allowance, and tell whether enough was left."""
        if added > self._allowance:
            return False
        self._allowance -= max(added, 0)
        return True
