"""Chooses the candidates to test. Tests are slow, so each node that the fault needs is found by bisection."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from gsurg.reducer import cuts, shrinking
from gsurg.reducer.candidate import Candidate, key_of
from gsurg.surgery.graph.onnx import graphs

Drop = Callable[[Candidate, Collection[str]], Candidate | None]
_LENGTHS = (2, 8, 32, 128, 512, 2048, 8192)
"""What a long axis is cut to. A length of 1 would broadcast, and so hide or cause faults."""


class Search:
    def __init__(self, start: Candidate, fails: Callable[[Candidate], bool]) -> None:
        self.best = start
        """The smallest candidate that has failed. Each new one is made from it."""
        self._fails = fails

    def run(self) -> None:
        self._try(cuts.inlined(self.best))
        # A length that depends on noise would not fit the real values that cuts feed in.
        nodes = self.best.program.model.graph
        self._try(cuts.without_nodes(self.best, {key_of(n) for n in nodes if n.op_type in graphs.RANDOM_OPS}))
        self._drop_nodes()
        while any(map(self._try, cuts.branches(self.best))):
            self._drop_nodes()
        for size in shrinking.sizes(self.best):
            self._shorten(size)
        self._thin_out(shrinking.small_inputs(self.best), shrinking.frozen)
        self._try(shrinking.with_repeating_weights(self.best))
        self._try(shrinking.without_annotations(self.best))

    def _drop_nodes(self) -> None:
        """Find the last node that is needed and the first, and then whatever is needed between them."""
        if len(self.best.nodes) > 1:
            last = self._last_needed(self.best.nodes, cuts.without_nodes)
            results = {
                value.name
                for node in self.best.program.model.graph
                if key_of(node) == last
                for value in node.outputs
            }
            self._try(cuts.without_outputs(self.best, set(self._outputs()) - results))
            if (others := self._others({last})) and not self._try(cuts.without_nodes(self.best, set(others))):
                self._drop_between(self._last_needed(others[::-1], cuts.without_nodes), last)
        self._thin_out(self._outputs(), cuts.without_outputs)

    def _drop_between(self, first: str, last: str) -> None:
        if self._try(cuts.without_nodes(self.best, set(self._others({first, last})))):
            return
        self._try(cuts.without_nodes(self.best, set(self._others(cuts.between(self.best, first, last)))))
        self._thin_out(self._outputs(), cuts.without_outputs)
        places = cuts.bypasses(self.best)
        self._thin_out(
            [key for key in self._others({first, last}) if key in places], partial(cuts.bypassing, places)
        )
        self._thin_out(self._others({first, last}), cuts.without_nodes)

    def _thin_out(self, items: Sequence[str], drop: Drop) -> None:
        """Drop all the items that the fault does not need."""
        is_dense = False
        while items and not self._try(drop(self.best, set(items))):
            # After two needed items in a row, the next is likely needed too, and one test shows that.
            if is_dense and len(items) > 1:
                is_dense, items = not self._try(drop(self.best, {items[-1]})), items[:-1]
            else:
                place = items.index(self._last_needed(items, drop))
                is_dense, items = place == len(items) - 1, items[:place]

    def _last_needed(self, items: Sequence[str], drop: Drop) -> str:
        """Drop the longest tail that can go, given that not all items can. Return the item in front of it."""
        too_few, enough = 0, len(items)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if self._try(drop(self.best, set(items[middle:]))):
                enough = middle
            else:
                too_few = middle
        return items[enough - 1]

    def _shorten(self, size: int) -> None:
        for length in (each for each in _LENGTHS if 2 * each <= size):
            if size not in shrinking.sizes(self.best):
                return
            options = (shrinking.resized(self.best, size, length, multiples=each) for each in (False, True))
            if self._try(next((each for each in options if each.is_as_sound_as(self.best)), None)):
                return

    def _try(self, candidate: Candidate | None) -> bool:
        if candidate is None or not candidate.is_as_sound_as(self.best) or not self._fails(candidate):
            return False
        self.best = candidate
        return True

    def _others(self, keys: Collection[str]) -> list[str]:
        return [key for key in self.best.nodes if key not in keys]

    def _outputs(self) -> list[str]:
        return [port.name for port in self.best.program.signature().outputs]
