"""Feeds loud and quiet values into the middle of two graphs, to reach what no input of the whole model does.

Values go in only at the results of learned layers, about which the graph guarantees nothing. All that follows is
computed by the graph itself, so a Relu's result stays positive and a sigmoid's within 0 and 1.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from gsurg.surgery.graph import flow
from gsurg.surgery.graph.edit import Edit
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.explorer import Explorer
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.samples.variations import at_level
from gsurg.surgery.verify.regions import changed_values
from gsurg.surgery.verify.subject import Subject

_MOST_ELEMENTS = 1 << 26
"""Of all inner values that are held at once, on each side: 256 MB."""
_FEWEST_LEVELS = 2
_BOUNDING = frozenset(
    {"tanh", "sigmoid", "hardsigmoid", "softmax", "sin", "cos", "erf", "atan", "sign", "softsign"}
    | {"lstm", "gru", "clip", "clamp", "hardtanh"}
    | flow.COMPARISONS
)
_UNBOUNDING = ("div", "reciprocal", "log", "norm", "pow", "rsqrt")
"""Operators with these in their names can make any size of result from bounded operands."""


class Injector:
    def __init__(self, reference: Subject, candidate: Program, edit: Edit, explorer: Explorer) -> None:
        """Raise RunError if the reference's inner values cannot be had."""
        program, self._explorer = reference.program, explorer
        self._rows = program.rows()
        outputs = [port.name for port in program.signature().outputs]
        self.has_unpaired_output = any(name not in edit.pairs for name in outputs)
        """Whether the host computes an output, so that no inner value shows what it does."""
        sizing = program.decisions.sizing
        layers = [name for name in _unconstrained_layers(program) if name in edit.pairs]
        points = _not_bypassed(
            [*layers, *(name for name in sizing if name in edit.pairs)], program, candidate, edit
        )
        self._held = [name for name in sizing if name in points]
        # Were a predicted length left free, a loud value could ask for any amount of memory.
        self.may_vary = flow.descendants(self._rows, self._held).issuperset(sizing)

        changed = changed_values(edit)
        wanted = _feeding(self._rows, points, [*changed, *(outputs if self.has_unpaired_output else ())])
        names = list(dict.fromkeys([*changed, *(name for name in points if name in wanted)]))
        sizes = dict(zip(names, explorer.allowance.cost.elements(names, explorer.shapes), strict=True))
        by_size = sorted(names, key=sizes.__getitem__)
        totals = np.cumsum([sizes[name] for name in by_size], dtype=np.float64)
        kept = {name for name, total in zip(by_size, totals, strict=True) if total <= _MOST_ELEMENTS}
        self.watched = [name for name in changed if name in kept]
        self.too_large = len(changed) - len(self.watched)
        points = [name for name in points if name in self._held or (name in kept and name in wanted)]
        self._natural = reference.watching(points).run(explorer.first.sample) if points else {}
        self.is_needed = bool(points) or not set(outputs).issuperset(self.watched)

    def samples(self, *, not_after: Iterable[str] = ()) -> Iterator[Sample]:
        """Yield the first sample as it is, then at each level. Nothing is fed in downstream of `not_after`."""
        explorer, first = self._explorer, self._explorer.first.sample
        blocked = flow.descendants(self._rows, not_after).difference(self._held)
        natural = {name: each for name, each in self._natural.items() if name not in blocked}
        yield replace(first, role="extreme", injected=natural)
        levels = explorer.variations.levels(explorer.thresholds) if self.may_vary else []
        count = max(explorer.allowance.runs // 3, _FEWEST_LEVELS)
        for level in [*levels, *(-level for level in levels[1:3])][:count]:
            # A result of one sign may owe that to its weights, as a mel filter bank's does.
            varied = {
                n: at_level(each, level)
                for n, each in natural.items()
                if n not in self._held and _is_signed(each)
            }
            where = (
                f" in the results of {len(varied):,} inner layer{'s' if len(varied) > 1 else ''}"
                if varied
                else ""
            )
            feeds = first.feeds | explorer.variations.at_level(abs(level))
            if varied or level > 0:
                yield Sample(
                    f"{first.label}, at level {level:g}{where}", feeds, "extreme", injected=natural | varied
                )


def _is_signed(array: Any) -> bool:
    return bool(array.size and array.min() < 0 < array.max() and np.isfinite(array).all())


def _unconstrained_layers(program: Program) -> Iterator[str]:
    """Find the results of layers with constant weights, whose input the graph does not bound."""
    rows, values = program.rows(), program.values()
    inputs = [port.name for port in program.signature().inputs]
    from_inputs, unbounded = flow.descendants(rows, inputs), set(inputs)
    for row in rows:
        kind, varying = flow.kind(row), [name for name in flow.data_inputs(row) if name in from_inputs]
        can_grow = not unbounded.isdisjoint(varying) or any(part in kind for part in _UNBOUNDING)
        if varying and can_grow and kind not in _BOUNDING:
            unbounded.update(row.outputs)
            if (
                kind in flow.LAYERS
                and len(varying) == 1 < len(row.inputs)
                and values[row.outputs[0]].is_float
            ):
                yield row.outputs[0]


def _not_bypassed(points: list[str], reference: Program, candidate: Program, edit: Edit) -> list[str]:
    """Drop each point that one graph reads where the other computes around it, since they would then differ."""
    while points:
        bits = {name: 1 << index for index, name in enumerate(points)}
        first = _sources(reference.rows(), bits)
        second = _sources(candidate.rows(), {edit.pairs[name]: bit for name, bit in bits.items()})
        bypassed = reduce(or_, (first[name] ^ second[own] for name, own in edit.pairs.items()), 0)
        at_outputs = (
            reduce(
                or_,
                (own.get(port.name) or sources.get(port.name, 0) for port in program.signature().outputs),
                0,
            )
            for program, sources, own in (
                (reference, first, bits),
                (candidate, second, {edit.pairs[name]: bit for name, bit in bits.items()}),
            )
        )
        if not (bypassed := bypassed | (next(at_outputs) ^ next(at_outputs))):
            break
        points = [name for name in points if not bits[name] & bypassed]
    return points


def _sources(rows: Sequence[Row], bits: Mapping[str, int]) -> dict[str, int]:
    """Map each computed value to the nearest injection points upstream of it, as a bit set."""
    sources: dict[str, int] = {}
    for row in rows:
        found = reduce(or_, (bits.get(name) or sources.get(name, 0) for name in flow.data_inputs(row)), 0)
        sources.update(dict.fromkeys(row.outputs, found))
    return sources


def _feeding(rows: Sequence[Row], points: Sequence[str], names: Iterable[str]) -> Set[str]:
    """Find the nearest points upstream of these values."""
    sources = _sources(rows, {name: 1 << index for index, name in enumerate(points)})
    found = reduce(or_, (sources.get(name, 0) for name in names), 0)
    return {name for index, name in enumerate(points) if found >> index & 1}
