"""Makes up typical inputs, keeping only those that the model runs on."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.dims import Dims, Range
from gsurg.surgery.graph.ports import HUGE, Arrays, Bounds, InputUse, Port
from gsurg.surgery.runtimes.session import Session
from gsurg.surgery.samples import sizes
from gsurg.surgery.samples.cost import Cost
from gsurg.surgery.samples.family import Family, Shapes
from gsurg.surgery.samples.pins import Pins, pinned
from gsurg.surgery.samples.sample import Case, Sample
from gsurg.surgery.samples.values import STYLES, VARIED, Filler, Signal, Style, purpose_of

_SIGNALS: tuple[Signal, ...] = ("noise", "tone", "noise")
_BATCHES = (1, 3, 2)
_LADDER_ELEMENTS, _MOST_ELEMENTS = 1 << 22, 1 << 28
"""The largest input that the search grows by itself, and the largest that `--dim` or the model may ask for."""
_MOST_GROWTH = 2048
"""No waveform model makes more values than this of one sample. A model that does upsamples frames."""
_SEARCH_SECONDS = 90
_FINITE_SHARE = 0.75
"""Masked logits are partly infinite. An output with fewer finite elements than this has overflowed."""


class Inventor:
    def __init__(
        self,
        ports: Sequence[Port],
        uses: Mapping[str, InputUse],
        run: Session,
        ranges: Mapping[str, Range],
        *,
        limits: Mapping[str, Bounds] | None = None,
        cost: Cost | None = None,
        most_elements: int | None = None,
        pins: Pins | None = None,
    ) -> None:
        """Samples go to the ends and the middle of `ranges`, and merely stay within `limits`."""
        self._ports, self._uses, self._run, self._cost = ports, uses, run, cost
        required = [port for port in ports if not port.optional]
        declared = Dims(required)
        self._ranges = {name: bounds for name, bounds in ranges.items() if name in declared.places}
        self._limits = {name: bounds for name, bounds in (limits or {}).items() if name in declared.places}
        related = Dims([_as_needed(port, uses.get(port.name, InputUse())) for port in required])
        is_usable = (
            related.shapes != declared.shapes and {*self._ranges, *self._limits} <= related.places.keys()
        )
        self._plans = [*itertools.islice(sizes.plans(related), is_usable), *sizes.plans(declared)]
        if self._upsamples(self._plans[0]):
            self._plans = [replace(plan, has_waves=False) for plan in self._plans]
        shapes = self._plans[0].dims.resolve(self._sizes(self._plans[0], 0, 1, 0))
        self._has_mask = any(
            purpose_of(port, uses.get(port.name, InputUse()), shapes[port.name], False) == "mask"
            for port in required
        )
        self._tried: set[object] = set()
        self._labels: Counter[str] = Counter()
        self._first_failure = ""
        self._deadline = time.monotonic() + _SEARCH_SECONDS
        self._most_elements, self._pins = most_elements, pins or {}

    def cases(self, first_rung: int = 0) -> list[Case]:
        """Make noise and a tone at three sizes, then silence, then the smallest size if the model takes it."""
        plan, style, rung, first = self._first(first_rung)
        cases, latest = [first], rung
        for nth in (1, 2):
            for latest in [*range(latest + 1, sizes.RUNGS), rung]:  # noqa: B020
                batches = dict.fromkeys((_BATCHES[nth], 1))
                attempts = (self._try(plan, style, latest, batch, nth, _SIGNALS[nth]) for batch in batches)
                if case := next(filter(None, attempts), None):
                    cases.append(case)
                    break
                if time.monotonic() > self._deadline:
                    break
        silence = self._try(plan, style, rung, 1, 0, "silence", seed=3) if style in VARIED else None
        smallest = self._try(plan, style, None, 1, 0, "noise", seed=5)
        return [*cases, *filter(None, (silence, smallest))]

    def family(self, first_rung: int = 0) -> Family:
        """Make noise at the first size that runs, with the means to make more like it."""
        plan, style, rung, case = self._first(first_rung)
        return Family(case, "noise", plan, self._sizes(plan, rung, 1, 0), partial(self._fill, style))

    def _first(self, first_rung: int) -> tuple[sizes.Plan, Style, int, Case]:
        styles = [each for each in STYLES if self._has_mask or each != "inverted masks"]
        for rung, style, plan in itertools.product(range(first_rung, sizes.RUNGS), styles, self._plans):
            if time.monotonic() < self._deadline and (case := self._try(plan, style, rung, 1, 0, "noise")):
                return plan, style, rung, case
        raise InputError(
            f"no made-up input runs this model ({self._first_failure}). "
            "Give real ones with --inputs, or sizes with --dim."
        )

    def _sizes(self, plan: sizes.Plan, rung: int | None, batch: int, nth: int) -> dict[str, int]:
        chosen = sizes.sizes_at(plan, rung, batch, self._ranges, nth)
        clamped = {
            n: min(max(chosen[n], low), math.inf if high is None else high)
            for n, (low, high) in self._limits.items()
        }
        moved = {name: int(size) for name, size in clamped.items() if size != chosen[name]}
        return plan.changed(chosen, moved) if moved else chosen

    def _try(
        self,
        plan: sizes.Plan,
        style: Style,
        rung: int | None,
        batch: int,
        nth: int,
        signal: Signal,
        seed: int | None = None,
    ) -> Case | None:
        chosen = self._sizes(plan, rung, batch, nth)
        shapes, label = plan.dims.resolve(chosen), label_of(signal, chosen)
        attempt = tuple(shapes.values()), style, signal, nth
        if attempt in self._tried:
            return None
        self._tried.add(attempt)
        is_grown = bool(rung) and not self._ranges
        try:
            _check_size(shapes, self._most_elements or (_LADDER_ELEMENTS if is_grown else _MOST_ELEMENTS))
            feeds = self._fill(style, shapes, signal, nth if seed is None else seed)
            outputs = self._run(feeds)
            if signal != "silence" and not is_informative(feeds, outputs):
                raise RunError("its outputs are empty or not finite")
            if signal != "silence" and self._has_mask and style in VARIED and is_flat(outputs):
                raise RunError("its mask hides everything")
        except RunError as error:
            self._first_failure = self._first_failure or f"on {label}, {error}"
            return None
        self._labels[label] += 1
        repeat = self._labels[label]
        may_crash = self._cost is not None and self._cost.at(shapes).empty > 0
        return Case(
            Sample(label if repeat == 1 else f"{label} ({repeat})", feeds, "typical", may_crash), outputs
        )

    def _fill(self, style: Style, shapes: Shapes, signal: Signal, seed: int) -> Arrays:
        try:
            feeds = Filler(self._ports, self._uses, shapes, signal, style, seed).feeds()
            return pinned(feeds, self._pins, self._ports)
        except (TypeError, ValueError, OverflowError) as error:
            raise RunError("an input has a type or shape that gsurg cannot fill") from error

    def _upsamples(self, plan: sizes.Plan) -> bool:
        if self._cost is None:
            return False
        short, long = (sizes.sizes_at(plan, rung, 1, {}, 0) for rung in (0, 1))
        added = max((long[name] - short[name] for name in short), default=0)
        first, second = (self._cost.at(plan.dims.resolve(each)).largest for each in (short, long))
        return second - first > _MOST_GROWTH * added


def label_of(name: str, chosen: Mapping[str, int]) -> str:
    return ", ".join([name, *(f"{dim}={size}" for dim, size in list(chosen.items())[:4])])


def is_ordinary(value: Any) -> bool:
    """Tell whether an output has no NaN, infinity or number that stands for one."""
    arrays = [each for each in _arrays(value) if "float" in each.dtype.name and each.size]
    return all(float(np.abs(each).max()) < HUGE for each in arrays)


def is_informative(feeds: Arrays, outputs: Arrays) -> bool:
    """Tell whether a wrong pass could show in these outputs."""
    filled = [array for value in outputs.values() for array in _arrays(value) if array.size]
    if not filled:
        return any(np.size(array) == 0 for array in feeds.values())
    return all(array.dtype.kind != "f" or np.isfinite(array).mean() > _FINITE_SHARE for array in filled)


def is_flat(outputs: Arrays) -> bool:
    arrays = [array for value in outputs.values() for array in _arrays(value) if array.size > 1]
    return bool(arrays) and all((array == array.flat[0]).all() for array in arrays)


def _arrays(value: Any) -> list[Any]:
    return [np.asarray(each) for each in (value if isinstance(value, list) else [value])]


def _check_size(shapes: Shapes, most: int) -> None:
    if (elements := max(map(math.prod, shapes.values()), default=0)) > most:
        raise RunError(f"an input would have {elements:,} elements")


def _as_needed(port: Port, use: InputUse) -> Port:
    """Write the sizes that must follow from other inputs' as arithmetic on those."""
    if port.shape is None or use.needed_shape is None or len(use.needed_shape) != len(port.shape):
        return port
    pairs = zip(port.shape, use.needed_shape, strict=True)
    return replace(
        port, shape=tuple(own if isinstance(own, int) or needed == "" else needed for own, needed in pairs)
    )
