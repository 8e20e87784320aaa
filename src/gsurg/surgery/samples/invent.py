"""Makes up inputs, keeping only those that the model runs on."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.dims import Dims, Range
from gsurg.surgery.graph.ports import Arrays, InputUse, Port
from gsurg.surgery.runtimes.session import Session
from gsurg.surgery.samples import sizes
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.samples.values import STYLES, Filler, Signal, Style

_SIGNALS: tuple[Signal, ...] = ("noise", "tone", "noise")
_BATCHES = (1, 3, 2)
_LADDER_ELEMENTS = 1 << 22
"""How far the search grows a dynamic input by itself."""
MOST_ELEMENTS = 1 << 28
_SEARCH_SECONDS = 90


@dataclass(frozen=True)
class Case:
    sample: Sample
    outputs: Arrays


class Inventor:
    def __init__(
        self, ports: Sequence[Port], uses: Mapping[str, InputUse], run: Session, ranges: Mapping[str, Range]
    ) -> None:
        self._ports, self._uses, self._run = ports, uses, run
        required = [port for port in ports if not port.optional]
        declared = Dims(required)
        self._ranges = {name: bounds for name, bounds in ranges.items() if name in declared.places}
        related = Dims([_as_needed(port, uses.get(port.name, InputUse())) for port in required])
        is_usable = related.shapes != declared.shapes and self._ranges.keys() <= related.places.keys()
        self._plans = [*itertools.islice(sizes.plans(related), is_usable), *sizes.plans(declared)]
        self._tried: set[object] = set()
        self._labels: Counter[str] = Counter()
        self._first_failure = ""
        self._deadline = time.monotonic() + _SEARCH_SECONDS

    def cases(self, first_rung: int = 0) -> list[Case]:
        """Noise and a tone at three sizes, then silence, then the smallest size if the model takes it."""
        plan, style, rung, first = self._first(first_rung)
        cases, latest = [first], rung
        for nth in (1, 2):
            rungs = [*range(latest + 1, sizes.RUNGS), rung]
            for latest in rungs:
                batches = dict.fromkeys((_BATCHES[nth], 1))
                attempts = (self._try(plan, style, latest, batch, nth, _SIGNALS[nth]) for batch in batches)
                if case := next(filter(None, attempts), None):
                    cases.append(case)
                    break
                if time.monotonic() > self._deadline:
                    break
        silence = self._try(plan, style, rung, 1, 0, "silence", seed=3) if style == "varied" else None
        smallest = self._try(plan, style, None, 1, 0, "noise", seed=5)
        return [*cases, *filter(None, (silence, smallest))]

    def case(self, first_rung: int) -> Case:
        """Noise at the first size that runs."""
        return self._first(first_rung)[-1]

    def _first(self, first_rung: int) -> tuple[sizes.Plan, Style, int, Case]:
        for rung in range(first_rung, sizes.RUNGS):
            for style in STYLES:
                for plan in self._plans:
                    if time.monotonic() < self._deadline and (
                        case := self._try(plan, style, rung, 1, 0, "noise")
                    ):
                        return plan, style, rung, case
        raise InputError(
            f"no made-up input runs this model ({self._first_failure}). "
            "Give real ones with --inputs, or sizes with --dim."
        )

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
        chosen = sizes.sizes_at(plan, rung, batch, self._ranges, nth)
        shapes = plan.dims.resolve(chosen)
        attempt = tuple(shapes.values()), style, signal, nth
        if attempt in self._tried:
            return None
        self._tried.add(attempt)
        label = ", ".join([signal, *(f"{name}={size}" for name, size in list(chosen.items())[:4])])

        try:
            feeds = self._fill(shapes, signal, style, nth if seed is None else seed, grown=bool(rung))
            outputs = self._run(feeds)
            if signal != "silence" and not _informative(feeds, outputs):
                raise RunError("its outputs are empty or not finite")
        except RunError as error:
            self._first_failure = self._first_failure or f"on {label}, {error}"
            return None
        self._labels[label] += 1
        repeat = self._labels[label]
        return Case(Sample(label if repeat == 1 else f"{label} ({repeat})", feeds), outputs)

    def _fill(
        self, shapes: dict[str, tuple[int, ...]], signal: Signal, style: Style, seed: int, grown: bool
    ) -> Arrays:
        elements = max(map(math.prod, shapes.values()), default=0)
        if elements > (_LADDER_ELEMENTS if grown and not self._ranges else MOST_ELEMENTS):
            raise RunError(f"an input would have {elements:,} elements")
        try:
            return Filler(self._ports, self._uses, shapes, signal, style, seed).feeds()
        except (TypeError, ValueError, OverflowError) as error:
            raise RunError("an input has a type or shape that gsurg cannot fill") from error


def _as_needed(port: Port, use: InputUse) -> Port:
    if port.shape is None or use.needed_shape is None or len(use.needed_shape) != len(port.shape):
        return port
    sizes = zip(port.shape, use.needed_shape, strict=True)
    return replace(
        port, shape=tuple(own if isinstance(own, int) or needed == "" else needed for own, needed in sizes)
    )


def _informative(feeds: Arrays, outputs: Arrays) -> bool:
    """Whether a wrong pass could show in these outputs."""
    arrays = [
        np.asarray(a) for value in outputs.values() for a in (value if isinstance(value, list) else [value])
    ]
    filled = [array for array in arrays if array.size]
    if not filled:
        return any(np.size(array) == 0 for array in feeds.values())
    return all(array.dtype.kind != "f" or np.isfinite(array).mean() > 0.75 for array in filled)
