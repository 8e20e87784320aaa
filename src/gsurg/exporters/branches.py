"""Finds the branch in a model's Python that makes a captured graph wrong, and chooses how to trace it again."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gsurg.exporters import explain, prepare
from gsurg.exporters.capture import Captured, interface_of
from gsurg.exporters.flat import EagerRunner
from gsurg.exporters.tracing.findings import NUMBER_COMPARES, decisions_in
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.values import as_guards
from gsurg.surgery.graph.ports import Arrays, sizes_in
from gsurg.surgery.graph.values import Assumption, Evaluator, Guard
from gsurg.surgery.samples.family import repeated

_MOST_RETRACES = 8
"""Each costs a trace and a check. A branch takes up to three: its other side, and a gate on either side."""
_MOST_FLIPS = 3
"""How often the other side of one line's branch is traced. Layers may share the line, and need different sizes."""
_LONGEST_SEARCH = 1 << 22
"""Where a dimension has no upper end, guards are evaluated up to this size: minutes of audio, in samples."""
_NEARBY = 1 << 12
"""How far beyond a failing size to look for one that also suits the other branches."""
_SHORTEST_USEFUL_RANGE = 2
"""A range is suggested only if its end is this many times its start. Less is the gap between two strides."""


def _size_branches(captured: Captured) -> dict[Guard, str]:
    """Return the guards of the model's own branches on input sizes, each with its line and code."""
    program, places = captured.model, captured.findings.branches
    if isinstance(program, Path):
        return {}
    return {guard: places[each] for each, guard in as_guards(places, program, Interface.of(program)).items()}


class Branches:
    """Holds the example to trace on, and the branches to gate. One side often serves both, as an empty padding does."""

    def __init__(self, eager: EagerRunner, example: Arrays) -> None:
        self._eager, self.example = eager, example
        self._ranges = interface_of(eager.inputs, []).ranges
        self.gated: set[str] = set()
        self._flips, self._gates = Counter[str](), Counter[str]()
        self._equalities: list[Guard] = []
        """Guards such as `T % 4 == 0` from all traces. They hold in the special case, which serves no other."""

    def note(self) -> list[str]:
        lines = ", ".join(sorted(self._flips + self._gates))
        return [f"one graph serves both sides of the branch at {lines}"] if lines else []

    def diagnose(self, captured: Captured, feeds: Arrays) -> str | None:
        """Name the branch that goes the other way on these inputs, with advice."""
        by_size, by_value = self._broken_guards(captured, feeds), self._broken_assumptions(captured, feeds)
        if by_size:
            return explain.size_branch(by_size, None if by_value else self._safe_range(captured))
        return explain.value_branch(by_value) if by_value else None

    def mend(self, captured: Captured, feeds: Arrays) -> bool:
        """Change the example or the gates, for a graph that is wrong on these inputs. Return False if none is left."""
        by_size = self._broken_guards(captured, feeds)
        lines = [place.partition(": ")[0] for place in by_size.values()]
        lines += [each.source for each in self._broken_assumptions(captured, feeds)]
        if (self._flips + self._gates).total() >= _MOST_RETRACES:
            return False
        untried = [
            line for line in lines if line not in self.gated and self._gates[line] <= self._flips[line]
        ]
        if gateable := captured.findings.gateable.intersection(untried):
            self.gated |= gateable
            self._gates.update(gateable)
            return True
        self._equalities += [
            guard for guard in _size_branches(captured) if guard.text.startswith(("Eq(", "Ne("))
        ]
        example = prepare.traceable(feeds, self._eager.inputs)
        if example is None or self._flips[lines[0]] >= (_MOST_FLIPS if by_size else 1):
            return False
        self._flips[lines[0]] += 1
        self.gated -= {lines[0]}
        self.example = self._least_special(example, next(iter(by_size))) if by_size else example
        return True

    def _broken_guards(self, captured: Captured, feeds: Arrays) -> dict[Guard, str]:
        evaluate = Evaluator({name: np.shape(each) for name, each in feeds.items()})
        return {
            guard: place for guard, place in _size_branches(captured).items() if not evaluate(guard.holds)
        }

    def _broken_assumptions(self, captured: Captured, feeds: Arrays) -> list[Assumption]:
        assumed = captured.findings.assumptions
        lines = {each.source for each in assumed}
        taken = decisions_in(partial(self._eager, feeds)) if assumed else []
        broken = [each for each in taken if each.source in lines and each not in assumed]
        # An eager run does not show what Python does with a number, so any of those may be the cause.
        return broken or [each for each in assumed if each.what == NUMBER_COMPARES]

    def _least_special(self, feeds: Arrays, flipped: Guard) -> Arrays:
        """Resize the inputs so that `flipped` is false, and as few equalities hold as can be."""
        ports = self._eager.inputs.real_ports()
        sizes = sizes_in(feeds, ports)
        for name in sizes.keys() & self._ranges.keys():
            candidates = np.arange(
                sizes[name], min(sizes[name] + _NEARBY, self._ranges[name][1] or np.inf) + 1
            )
            evaluate = self._along(name, sizes, candidates.astype(int))
            if np.ndim(holds := evaluate(flipped.holds)):
                special = sum(
                    evaluate(each.holds) == each.text.startswith("Eq(") for each in self._equalities
                )
                best = int(candidates[np.argmin(np.where(holds, np.inf, special))])
                shapes = self._eager.inputs.dims().resolve(sizes | {name: best})
                resized = {key: repeated(each, shapes.get(key)) for key, each in feeds.items()}
                with suppress(RunError):
                    self._eager(resized)
                    return resized
        return feeds

    def _safe_range(self, captured: Captured) -> str | None:
        """Spell the range around the example in which all guards hold, if the model has one dynamic size."""
        sizes = sizes_in(self.example, self._eager.inputs.real_ports())
        if len(self._ranges) != 1 or sizes.keys() != self._ranges.keys():
            return None
        [(name, (low, high))] = self._ranges.items()
        candidates = np.arange(low, (high or _LONGEST_SEARCH) + 1)
        evaluate = self._along(name, sizes, candidates)
        failing = candidates[
            ~np.logical_and.reduce([evaluate(each.holds) for each in _size_branches(captured)])
        ]
        start = failing[failing < sizes[name]].max(initial=low - 1) + 1
        end = failing[failing > sizes[name]].min(initial=candidates[-1] + 1) - 1
        if end < _SHORTEST_USEFUL_RANGE * start:
            return None
        return f"{name}={start}..{end if high or end < candidates[-1] else ''}"

    def _along(self, name: str, sizes: Mapping[str, int], candidates: Any) -> Evaluator:
        """Evaluate at many sizes of one dimension at once."""
        zero, one = (self._eager.inputs.dims().resolve({**sizes, name: size}) for size in (0, 1))
        shapes: dict[str, Sequence[Any]] = {
            key: [a if a == b else a + (b - a) * candidates for a, b in zip(zero[key], one[key], strict=True)]
            for key in zero
        }
        return Evaluator(shapes)
